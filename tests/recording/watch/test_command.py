"""`slothound watch` as a process. Nothing here depends on how fast the machine is."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from servers.fake_server import GAUGES, fake_server, llama_pages
from slothound.records.watched import WATCHED_FILES
from support.llama import free_port, llama
from support.runs import COMMAND, rows, slothound
from support.traffic import Caller, Traffic

PAGES = llama_pages() | {"/metrics": GAUGES.format(0, 0)}


@contextmanager
def watching(url, out, *arguments, env=None, stderr=None):
    command = [*COMMAND, "watch", "--url", url, "--out", out, *arguments]
    said = out.with_suffix(".txt")
    with said.open("a") as file:
        env = os.environ | (env or {})
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=stderr or file, env=env)
    process.said = said.read_text
    try:
        yield process
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in said.read_text(), said.read_text()


def until(process, happened, limit_s=90):
    deadline = time.monotonic() + limit_s
    while not happened():
        assert process.poll() is None and time.monotonic() < deadline, process.said()
        time.sleep(0.1)


def raw(out, name):
    return [row for path in sorted(out.glob(f"raw/*/{name}")) for row in rows(path)]


def stop(process):
    process.terminate()
    assert process.wait(60) == 0, process.said()


def test_a_watch_outlives_a_suspension_and_a_kill_and_calls_both_gaps(tmp_path):
    out = tmp_path / "watch"
    with fake_server(PAGES) as server:
        with watching(server.url, out, "--retention", "2d", "--max-disk", "50MB") as watch:
            until(watch, lambda: "The evidence is" in watch.said())
            assert "Another slothound is writing" in slothound("watch", "--url", server.url, "--out", out).stderr
            watch.send_signal(signal.SIGSTOP)
            time.sleep(2.5)
            watch.send_signal(signal.SIGCONT)
            until(watch, lambda: any(gap["end_at"] - gap["at"] > 2.4 for gap in raw(out, "unwatched.csv")))
        written = {path: path.read_bytes() for path in out.glob("raw/*/*")}
        with watching(server.url, out) as watch:
            until(watch, lambda: watch.said().count("The evidence is") == 2)
            stop(watch)
        other = slothound("watch", "--url", f"http://127.0.0.1:{free_port()}", "--out", out)
    assert (other.returncode, f"holds the watch of {server.url}" in other.stderr) == (2, True)
    assert written == {path: path.read_bytes() for path in written}
    killed, between, _ = json.loads((out / "summary.json").read_text())["cells"]
    assert killed["gap_s"] >= 2.4
    assert killed["states"]["idle"] * killed["window_s"] <= killed["window_s"] - 2.4
    assert (between["verdict"], between["states"]["idle"]) == ("unknown", 0)
    assert [gap["cause"] for gap in between["gaps"]] == ["not_running"]
    assert re.search("kept for 2 days, under a disk cap of 50 MB.*--log FILE", watch.said(), re.DOTALL)
    assert (server.load, server.preflights) == ([], [])


def test_a_server_with_no_evidence_gets_exit_3_and_the_flags(tmp_path):
    with fake_server(llama_pages() | {"/slots": (501, {})}) as server:
        done = slothound("watch", "--url", server.url, "--out", tmp_path / "watch")
    assert done.returncode == 3
    assert re.search("offers no evidence.*--slots.*--metrics.*--log", done.stderr)
    assert not (tmp_path / "watch").exists()


def test_a_server_that_never_comes_up_gets_exit_3(tmp_path):
    done = slothound("watch", "--url", f"http://127.0.0.1:{free_port()}", "--out", tmp_path, "--duration", "1s")
    assert (done.returncode, "Nothing was seen" in done.stderr) == (3, True)
    assert {cell["verdict"] for cell in json.loads((tmp_path / "summary.json").read_text())["cells"]} == {"unknown"}


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("--period", "1ms", "--period must be from 2 s to 24 h"),
        ("--max-disk", "lots", "--max-disk must be a size"),
        ("--log", "/", "not a regular file"),
        ("--url", "http://user:secret@127.0.0.1", "holds a user name or password"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, option, value, complaint):
    done = slothound("watch", "--url", f"http://127.0.0.1:{free_port()}", option, value, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_terminal_gets_the_live_view_and_its_cursor_back(tmp_path):
    (screen, terminal), shown = pty.openpty(), bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return text in shown

    env = {"CI": "", "TERM": "xterm"}
    with fake_server(PAGES) as server, watching(server.url, tmp_path / "watch", env=env, stderr=terminal) as watch:
        until(watch, lambda: shows(b"0 of 2 slots busy") and shows(b"slot 1"))
        stop(watch)
    assert shows(b"\x1b[?25h")
    os.close(screen), os.close(terminal)


@pytest.mark.real
@pytest.mark.heavy
def test_a_real_server_is_awaited_and_its_secrets_stay_out_of_the_folder(tmp_path):
    out, key, prompt, answer = tmp_path / "watch", "key-5f0c9a41d2", "zebra walrus", "qqqzzz"
    port, log = free_port(), tmp_path / "server.log"
    url, env = f"http://127.0.0.1:{port}", {"SLOTHOUND_API_KEY": key}
    with watching(url, out, "--log", log, env=env) as watch:
        until(watch, lambda: "The watch waits for it" in watch.said())
        flags = "-np", 2, "-v", "--log-file", log, "--alias", f"model-{key}"
        with llama(tmp_path, *flags, port=port, env=os.environ | {"LLAMA_SERVER_SLOTS_DEBUG": "1"}):
            with Traffic(url) as traffic:
                traffic.repeat(stream=True, tokens=300, prompt=prompt, grammar=f'root ::= "{answer}"+')
                until(watch, lambda: raw(out, "log.csv") and (out / "trace.csv").exists())
                assert answer.encode() in Caller(url).get("/slots")
            stop(watch)
    assert prompt in log.read_text(errors="replace")
    stored = watch.said() + "".join(path.read_text() for path in out.rglob("*") if path.is_file())
    assert not [secret for secret in (key, "zebra", "walrus", answer) if secret in stored]


def test_the_manual_names_every_column():
    text = (Path(__file__).parents[3] / "docs/watch-folder.md").read_text()
    for kind, name in list(WATCHED_FILES.items())[2:]:
        assert name in text
        assert [column for column in kind.__struct_fields__ if f"`{column}`" not in text] == []
