"""A real `slothound watch` on llama-server, and a real Prometheus with the shipped rules, all on loopback."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests
import yaml

from slothound.shipped_files import shipped
from support.components import program
from support.faults import until
from support.llama import free_port, llama
from support.runs import COMMAND, slothound
from support.traffic import Traffic

TOKEN = "a-token-for-the-scrape"


@contextmanager
def running(command, log):
    with log.open("w") as output, subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def prometheus(folder, target):
    job = {"job_name": "watch", "static_configs": [{"targets": [target]}], "authorization": {"credentials": TOKEN}}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(shipped("deploy") / "prometheus-alerts.yml")],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": folder / "prometheus.yml", "storage.tsdb.path": folder / "data"}
    arguments = [f"--{name}={value}" for name, value in (options | {"web.listen-address": address}).items()]

    def query(expression):
        time.sleep(0.2)  # it is asked in a loop
        with suppress(requests.RequestException):  # it is starting
            answer = requests.get(f"http://{address}/api/v1/query", {"query": expression}, timeout=60).json()
            return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]
        return []

    with running([program("prometheus"), *arguments], folder / "prometheus.log"):
        yield query


@pytest.mark.real
@pytest.mark.heavy
def test_a_leak_reaches_prometheus_and_fires_its_alert(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTHOUND_PROMETHEUS_TOKEN", TOKEN)
    log = tmp_path / "watch.log"
    with llama(tmp_path, "--parallel", 2, "--ctx-size", 32768) as url:
        command = [*COMMAND, "watch", "--url", url, "--out", tmp_path / "out", "--prometheus-port", 0]
        with running(command, log) as watch:
            target = until(lambda: re.search(r"http://(\S+)/metrics", log.read_text()), "the port opens")[1]
            listening = [each.laddr.ip for each in psutil.Process(watch.pid).net_connections() if not each.raddr]
            assert listening == ["127.0.0.1"]
            assert requests.get(f"http://{target}/metrics", timeout=60).status_code == 401
            with prometheus(tmp_path, target) as query, Traffic(url) as traffic:
                traffic.repeat(stream=True, tokens=15000)
                traffic.repeat(stream=False, tokens=15000, patience_s=3, times=1, after_s=1)
                ((alert, _),) = until(lambda: query('ALERTS{alertstate="firing"}'), "an alert fires")
                ((_, leaked_s),) = until(lambda: query("slothound_leaked_slot_seconds_total"), "it is counted")
                assert [value for _, value in query("slothound_slots")] == [2]
                since_hang_up_s = time.time() - next(each.closed_at for each in traffic.sent if not each.stream)
    assert alert["alertname"] == "SlothoundLeak" and alert["client"].startswith("127.0.0.1")
    assert 0 < leaked_s < since_hang_up_s
    assert "Traceback" not in log.read_text() and TOKEN not in log.read_text()


def test_a_port_in_use_and_an_open_address_with_no_token_are_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        watch = ["watch", "--url", f"http://127.0.0.1:{port}", "--out", tmp_path / "out", "--prometheus-port", port]
        in_use = slothound(*watch)
        no_token = slothound(*watch, "--prometheus-host", "0.0.0.0")
    assert in_use.returncode == 3 and f"cannot listen on 127.0.0.1:{port}" in in_use.stderr
    assert no_token.returncode == 2 and "Set SLOTHOUND_PROMETHEUS_TOKEN" in no_token.stderr
