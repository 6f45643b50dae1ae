"""Real Redis, PostgreSQL and Triton servers on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
import redis
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.support.processes import ROOT, Process, accepts_connections, free_port
from tests.support.programs import missing, require


class Redis(Process):
    def __init__(self, folder):
        self.port, password = free_port(), uuid.uuid4().hex
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"
        command = [require("redis-server"), "--bind", "127.0.0.1", "--port", self.port]
        command += ["--save", "", "--requirepass", password]
        super().__init__(command, folder / "redis.log", lambda: accepts_connections(self.port))

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()


class PostgreSQL(Process):
    def __init__(self, folder, *arguments):
        initdb, postgres = require("initdb"), require("postgres")
        self.port, self._data = free_port(), Path(tempfile.mkdtemp(prefix="cxr-postgresql-"))
        options = {"cwd": self._data}
        if os.geteuid() == 0:  # It refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(self._data, "nobody")
        create = [initdb, "-D", self._data, "-U", "cxr", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        command = [postgres, "-D", self._data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        command += arguments
        super().__init__(command, folder / "postgresql.log", self._answers, **options)

    def __exit__(self, *details):
        super().__exit__(*details)
        shutil.rmtree(self._data, ignore_errors=True)

    def kill(self):
        """An immediate shutdown: like a crash, but no backend outlives it to block a restart."""
        if self.alive:
            self.popen.send_signal(signal.SIGQUIT)
            self.popen.wait()
        super().kill()

    def url(self, database="postgres"):
        return f"postgresql://cxr@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True


class Triton(Process):
    """NVIDIA's tritonserver, serving triton_repo/ as it stands."""

    ARGUMENTS = ("--model-control-mode=explicit", "--load-model=*")

    def __init__(self, folder, arguments=ARGUMENTS, repository=ROOT / "triton_repo"):
        environment = ROOT / ".tools" / "triton"
        home = next(environment.glob("lib/*/site-packages/pytriton/tritonserver"), None)
        if home is None:
            missing("tritonserver", "make triton (needs x86-64 Linux, and Python 3.11 or 3.12)")
        backends = folder / "triton-backends"
        shutil.copytree(home / "backends", backends)
        stubs = home / "python_backend_stubs" / home.parents[2].name.removeprefix("python")
        shutil.copy(stubs / "triton_python_backend_stub", backends / "python")
        (backends / "onnxruntime").mkdir()
        shutil.copy(
            Path(__file__).with_name("triton_backend.py"), backends / "onnxruntime" / "model.py"
        )
        self.port = free_port()
        self.url = f"127.0.0.1:{self.port}"
        self._hang = folder / "triton-hangs"
        self._region = f"cxr-test-{uuid.uuid4().hex}"
        command = [
            home / "bin" / "tritonserver",
            f"--model-repository={repository}",
            *arguments,
            f"--backend-directory={backends}",
            f"--backend-config=python,shm-region-prefix-name={self._region}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={self.port}",
            "--allow-http=false",
            "--allow-metrics=false",
        ]
        libraries = home.parents[1] / "nvidia_pytriton.libs"
        ask = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"
        libpython = subprocess.check_output([environment / "bin" / "python", "-c", ask], text=True)
        variables = {
            "PATH": f"{environment / 'bin'}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{libpython.strip()}:{libraries}",
            "TMPDIR": str(folder),
            "HANG_WHILE_PRESENT": str(self._hang),
        }
        super().__init__(command, folder / "triton.log", self._answers, env=os.environ | variables)

    def kill(self):
        super().kill()
        for leftover in Path("/dev/shm").glob(f"{self._region}*"):
            leftover.unlink(missing_ok=True)

    def hang(self):
        """Hold up requests and loads. SIGSTOP will not do: the Python backend aborts after it."""
        self._hang.touch()

    def resume(self):
        self._hang.unlink()

    def client(self):
        return InferenceServerClient(self.url)

    def _answers(self):
        if accepts_connections(self.port):
            with suppress(InferenceServerException), self.client() as client:
                return client.is_server_ready(client_timeout=5)
        return False
