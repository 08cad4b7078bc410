"""An HTTP CONNECT proxy on loopback. Whatever it is asked for, it leads to one loopback port."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy = self.server
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        proxy.requests.append(head.decode())
        if proxy.down.is_set():
            self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n")
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as target:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: target, target: self.connection}
            while True:
                ready = select.select(list(other), [], [], 0.05)[0]
                if proxy.down.is_set():
                    return
                for end in ready:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)


@contextmanager
def connect_proxy(target_port):
    """Setting `down` cuts its tunnels and refuses new ones."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as proxy:
        proxy.target, proxy.requests, proxy.down = target_port, [], threading.Event()
        thread = threading.Thread(target=proxy.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield proxy
        finally:
            proxy.down.set()
            proxy.shutdown()
            thread.join()
