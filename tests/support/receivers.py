"""An HL7 and an HTTP receiver that note what they are sent and answer as they are told."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.support.processes import free_port


class _Receiver:
    def __init__(self, identity=None):
        self.port, self.received, self._identity = free_port(), [], identity
        self.stopping = threading.Event()

    def __enter__(self):
        server = self._server = socketserver.ThreadingTCPServer(
            ("127.0.0.1", self.port), self._handle
        )
        if self._identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._identity.values())
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def drip(self, connection):
        """Never fall silent, and never finish."""
        with suppress(OSError):
            while not self.stopping.wait(0.05):
                connection.sendall(b"x")


class Relay(_Receiver):
    """Stands before one local port. `upstream` and `downstream` may rewrite what passes."""

    def __init__(self, target):
        super().__init__()
        self.target = target
        self.upstream = self.downstream = lambda data: data

    def _handle(self, near, *_):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as far:
            while not self.stopping.is_set():
                for source in select.select([near, far], [], [], 0.05)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    sink, change = (
                        (far, self.upstream) if source is near else (near, self.downstream)
                    )
                    if (data := change(data)) is None:  # The start of a long PDU, and no end.
                        sink.sendall(b"\x04\0\0\0\xff\xff")
                        self.drip(sink)
                        return
                    sink.sendall(data)


class HttpProxy(Relay):
    """Notes the head of each request. Whatever that names, it goes on only to its own target."""

    refusal = None

    def _handle(self, near, *_):
        head = b""
        while b"\r\n\r\n" not in head and (byte := near.recv(1, socket.MSG_PEEK)):
            if not head and byte != b"C":  # Not a CONNECT.
                self.received.append(near.recv(1 << 16, socket.MSG_PEEK))
                return super()._handle(near)
            head += near.recv(1)
        self.received.append(head)
        near.sendall(self.refusal or b"HTTP/1.1 200 Connection established\r\n\r\n")
        return None if self.refusal else super()._handle(near)


def ack(code, control_id):
    header = "MSH|^~\\&|RIS||CXR_TRIAGE||20250314093000||ACK^R01^ACK|1|P|2.5.1"
    return f"\x0b{header}\rMSA|{code}|{control_id}|Invented^Irene\r\x1c\r".encode()


class Ris(_Receiver):
    """`answer` takes a control ID and returns bytes to send, or None to hang up."""

    def __init__(self, identity=None):
        super().__init__(identity)
        self.answer = self.accept
        self.worklist = {"name": "ris", "host": "127.0.0.1", "port": self.port}

    @staticmethod
    def accept(control_id):
        return ack("AA", control_id)

    def _handle(self, connection, *_):
        data = b""
        with suppress(OSError):
            while chunk := connection.recv(4096):
                data += chunk
                if data.startswith(b"\x0b") and data.endswith(b"\x1c\r"):
                    message, data = data[1:-2], b""
                    self.received.append(message)
                    if (answer := self.answer(message.split(b"|")[9].decode())) is None:
                        return
                    connection.sendall(answer)


class WebServer(_Receiver):
    """`answer` is a status, headers and a body, or None to drip."""

    def __init__(self, identity=None):
        super().__init__(identity)
        self.answer = (200, {}, b"")
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.port}"

    def _handle(self, *arguments):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                answer, body = receiver.answer, self.rfile.read(int(self.headers["Content-Length"]))
                receiver.received.append(
                    SimpleNamespace(path=self.path, headers=self.headers, body=body)
                )
                status, headers, content = answer or (200, {}, None)
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                if content is None:
                    receiver.drip(self.connection)
                else:
                    self.wfile.write(content)

        Handler(*arguments)
