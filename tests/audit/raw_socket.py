"""A hang-up made with a bare socket, to hold the audit's verdicts against. It uses nothing of slothound."""

import json
import socket
import time
from urllib.parse import urlsplit

import psutil
import requests

STORY = "Write a very long story in one hundred numbered chapters."
_MESSAGES = [{"role": "user", "content": STORY}]
_ROUTES = {
    "chat": ("/v1/chat/completions", {"messages": _MESSAGES}, "max_tokens"),
    "messages": ("/v1/messages", {"messages": _MESSAGES}, "max_tokens"),
    "responses": ("/v1/responses", {"input": STORY}, "max_output_tokens"),
}


def send(url, model, tokens, *, stream, api="chat", api_key="", **fields):
    """Returns the open socket."""
    (path, prompt, limit), address = _ROUTES[api], urlsplit(url)
    body = json.dumps({"model": model, "stream": stream, limit: tokens, **prompt, **fields})
    head = f"POST {path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {api_key or 'none'}\r\n"
    head += f"Content-Type: application/json\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    connection = socket.create_connection((address.hostname, address.port), timeout=120)
    connection.sendall((head + body).encode())
    return connection


def read_all(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(65536), b""))


def cpu_s(pid):
    """With its children."""
    parent = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children(recursive=True)))


def cpu_after_close_s(pid, connection):
    """Closes it once the server works, and returns the CPU time that this then takes to go idle."""
    with connection:
        began_s = cpu_s(pid)
        while cpu_s(pid) < began_s + 0.5:
            time.sleep(0.1)
    closed_s, last_s = cpu_s(pid), 0
    while (now_s := cpu_s(pid)) > last_s + 0.05:
        last_s = now_s
        time.sleep(2)
    return now_s - closed_s


def busy_slots(llama_url):
    return sum(slot["is_processing"] for slot in requests.get(f"{llama_url}/slots", timeout=30).json())


def outlives_its_client(llama_url, connection):
    """Closes it once llama-server works on it, and says whether that still does after 3 s of silence."""
    with connection:
        deadline = time.monotonic() + 30
        while not busy_slots(llama_url):
            assert time.monotonic() < deadline, "the request never reached a slot"
            time.sleep(0.2)
        time.sleep(0.5)
    time.sleep(3)
    return bool(busy_slots(llama_url))
