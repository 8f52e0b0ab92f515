"""The first code that runs in the job, on a thread of its own. It is sent as text, as the job may lack opscope."""


def main(address: str, attach_pid: int) -> None:
    import _socket
    import sys

    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(None)
        connection.connect(address)
        credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(credentials[:4], sys.byteorder) != attach_pid:
            return
        try:
            from opscope.attach import guest
        except Exception as error:
            connection.sendall(
                f"?{type(error).__name__}: {error}".encode(errors="replace"), _socket.MSG_NOSIGNAL
            )
        else:
            connection.sendall(b"!", _socket.MSG_NOSIGNAL)
            guest.serve(connection.detach())
    except OSError:  # `opscope attach` is gone, and the job must not hear of that.
        pass
    finally:
        connection.close()
