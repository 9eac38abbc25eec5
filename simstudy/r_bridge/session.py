"""An R process that runs worker.R.

It talks over a socket on this machine alone, as R's `parallel` does. That works on every system, and leaves
standard output to the user's script.
"""

import atexit
import os
import secrets
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from simstudy.contract import CrashError
from simstudy.r_bridge.serialise import serialised

PROGRAM = "Rscript"
_POLL_SECONDS = 0.05  # between looks at whether a silent R is still alive

_sessions: dict[tuple[str, str, str], Session] = {}


class Session:
    def __init__(self, folder: str) -> None:
        self._socket: socket.socket | None = None
        token = secrets.token_hex(16)  # other users of this machine can reach the port too
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(_POLL_SECONDS)
            self._process = subprocess.Popen(
                [PROGRAM, str(Path(__file__).with_name("worker.R"))],
                stdin=subprocess.DEVNULL,
                cwd=folder if os.path.isdir(folder) else None,  # a cluster's worker may not have it
                env=os.environ | {"SIMSTUDY_PORT": str(server.getsockname()[1]), "SIMSTUDY_TOKEN": token},
            )
            while self._socket is None:
                self._require_alive()
                with suppress(TimeoutError):
                    self._socket = server.accept()[0]
        self._socket.settimeout(_POLL_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not secrets.compare_digest(self._receive(len(token)), token.encode()):
            self.end()
            raise CrashError("another program connected in place of R")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        assert self._socket
        try:
            self._socket.settimeout(None)
            with suppress(ConnectionError):  # R has died, as the reply will show
                self._socket.sendall(len(request).to_bytes(4, "little") + request)
            self._socket.settimeout(_POLL_SECONDS)
            return self._receive(int.from_bytes(self._receive(4), "little"))
        except BaseException:  # a later request must not get this one's reply
            self.end()
            raise

    def _receive(self, size: int) -> bytes:
        assert self._socket
        received = b""
        while len(received) < size:
            with suppress(TimeoutError, ConnectionError):
                if part := self._socket.recv(size - len(received)):
                    received += part
                    continue
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                self._process.kill()  # if the script closed the connection, R is of no more use
            self._require_alive()
        return received

    def _require_alive(self) -> None:
        if not self.is_alive:
            self.end()
            raise CrashError(f"R died (exit status {self._process.returncode})")

    def end(self) -> None:
        if self._socket:
            self._socket.close()  # on which an idle R exits, and deletes its temporary folder
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()


def of(script: str, text: str, folder: str) -> Session:
    """The session in which this script is loaded."""
    key = script, text, folder
    if key not in _sessions or not _sessions[key].is_alive:
        if key in _sessions:
            _sessions.pop(key).end()
        _sessions[key] = Session(folder)
        _sessions[key].ask(serialised({"script": script, "text": text}))
    return _sessions[key]


@atexit.register
def end_all() -> None:
    """The next fit starts R afresh, and so sees any change to the script's files and packages."""
    while _sessions:
        _sessions.popitem()[1].end()
