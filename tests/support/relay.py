"""A loopback TCP relay with faults on demand: `python relay.py PORT UPSTREAM_PORT FOLDER`.

While FOLDER/stall_slots exists, /slots gets no answer. While FOLDER/hide_closes exists, a client's close is not passed
on, so the server goes on generating for it.
"""

import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path


def answers(upstream, client):
    with suppress(OSError), upstream, client:
        while data := upstream.recv(65536):
            with suppress(OSError):
                client.sendall(data)
        client.shutdown(socket.SHUT_RDWR)


def relay(client, upstream_port, folder):
    with suppress(OSError):
        data = client.recv(65536)
        while data.startswith(b"GET /slots") and (folder / "stall_slots").exists():
            time.sleep(0.05)
        upstream = socket.create_connection(("127.0.0.1", upstream_port))
        threading.Thread(target=answers, args=(upstream, client), daemon=True).start()
        with suppress(OSError):
            while data:
                upstream.sendall(data)
                data = client.recv(65536)
        if not (folder / "hide_closes").exists():
            upstream.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
        while True:
            arguments = listener.accept()[0], int(sys.argv[2]), Path(sys.argv[3])
            threading.Thread(target=relay, args=arguments, daemon=True).start()
