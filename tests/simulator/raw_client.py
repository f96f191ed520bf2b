"""Clients on bare sockets, which share no code with slothound's own."""

import json
import socket
import time
from contextlib import suppress
from urllib.parse import urlsplit

import requests

CHAT = "/v1/chat/completions"


def words(count, tag="w"):
    return " ".join(f"{tag}{index}" for index in range(count))


def chat(text="hello", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def post(url, body, path=CHAT, **options):
    return requests.post(url + path, json=body, timeout=30, **options)


def get(url, path, **options):
    return requests.get(url + path, timeout=30, **options)


def events(response):
    lines = [line.removeprefix("data: ") for line in response.text.split("\n\n") if line]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def metric(url, name):
    figures = dict(line.split() for line in get(url, "/metrics").text.splitlines() if not line.startswith("#"))
    return float(figures[f"llamacpp:{name}"])


def connect(url, *, narrow=False):
    """A `narrow` socket presses on the server as a slow reader across a network would."""
    sock = socket.socket()
    sock.settimeout(30)
    if narrow:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with suppress(OSError):  # macOS takes no more than 512 before `connect`
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1448)
    sock.connect(("127.0.0.1", urlsplit(url).port))
    return sock


def send(url, *, narrow=False, **fields):
    """Sends a chat request and returns its socket, unread."""
    sock, body = connect(url, narrow=narrow), json.dumps(chat(**fields)).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    sock.sendall(head.encode() + body)
    return sock


def read_all(sock):
    with sock, sock.makefile("rb") as file:
        return file.read()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
