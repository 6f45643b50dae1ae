"""Starting, breaking and waiting for real processes."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
_given_ports = set()


def free_port():
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A server in a process group of its own. As a context manager it starts and is killed."""

    def __init__(self, command, log, ready, **options):
        self.command, self.log_file = list(map(str, command)), Path(log)
        self._ready, self._options = ready, options
        self.popen = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failed, *_):
        self.kill()
        if failed:
            print(f"--- {self.log_file.name}\n{self.log[-4000:]}")

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    @property
    def alive(self):
        return self.popen is not None and self.popen.poll() is None

    def launch(self):
        with self.log_file.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )

    def start(self):
        self.launch()
        wait_until(lambda: not self.alive or self._ready(), f"{self.log_file.stem} to start")
        assert self.alive, f"{self.command} exited:\n{self.log[-3000:]}"
        return self

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        if self.popen:
            self.signal(signal.SIGKILL)
            self.popen.wait()
            self.popen = None

    def terminate(self):
        self.popen.terminate()
        return self.popen.wait(90)
