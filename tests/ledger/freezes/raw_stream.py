"""A stream read from a bare socket, with no code of slothound's: the times at which its tokens came."""

import json
import socket
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlsplit


@contextmanager
def raw_stream(url, model="any", tokens=1500):
    """Yields the list of Unix times, which grows until the block ends. It asks again whenever an answer ends."""
    address, times, stop = urlsplit(url), [], threading.Event()
    story = [{"role": "user", "content": "Write a very long story in ten chapters."}]
    body = json.dumps({"model": model, "messages": story, "stream": True, "max_tokens": tokens, "ignore_eos": True})
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    request = f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def read():
        while not stop.is_set():
            with socket.create_connection((address.hostname, address.port), timeout=120) as connection:
                connection.sendall(request)
                while not stop.is_set() and (data := connection.recv(65536)):
                    times.extend([time.time()] * (b'"content"' in data))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        yield times
    finally:
        stop.set()
        reader.join(120)
