"""The messages between `opscope attach` and the job. They pass through a Unix socket that has no file."""

import json
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("<Q")
_CREDENTIALS = struct.Struct("3i")


def peer_of(connection: socket.socket) -> int:
    """Return the id of the process at the other end, as the kernel knows it."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send_bytes(self, content: bytes | memoryview) -> None:
        # The job may have restored SIGPIPE, which would end it.
        self.connection.sendall(_LENGTH.pack(len(content)), socket.MSG_NOSIGNAL)
        self.connection.sendall(content, socket.MSG_NOSIGNAL)

    def receive_bytes(self) -> bytes:
        """Raise ConnectionError if the other end is gone."""
        return self._exactly(_LENGTH.unpack(self._exactly(_LENGTH.size))[0])

    def _exactly(self, length: int) -> bytes:
        content = bytearray()
        while len(content) < length:
            if not (part := self.connection.recv(min(length - len(content), 1 << 20))):
                raise ConnectionError
            content += part
        return bytes(content)

    def send(self, **message: Any) -> None:
        self.send_bytes(json.dumps(message).encode())

    def receive(self) -> dict[str, Any]:
        return dict(json.loads(self.receive_bytes()))
