"""Whole runs against the simulator, whose rates and faults are known."""

import json
import subprocess
import sys

import pytest
import yaml
from pytest import approx

from support.components import program

BASE = {
    "server": {"parallel": 4},
    "simulator": {"tokens_per_s": 50, "slowdown": 0},
    "workload": {"prompt_tokens": 50, "output_tokens": 50},
    "clients": {"chat": {"kind": "fast"}},
    "duration": 3,
}
NGINX = """
daemon off;
master_process off;
pid ${dir}/nginx.pid;
error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path ${dir}; proxy_temp_path ${dir}; fastcgi_temp_path ${dir};
  uwsgi_temp_path ${dir}; scgi_temp_path ${dir};
  server {
    listen ${host}:${port};
    gzip ${gzip};
    gzip_types text/event-stream;
    location / { proxy_pass ${upstream}; proxy_http_version 1.1; }
  }
}
"""


def run(tmp_path, **scenario):
    merged = BASE | {
        key: BASE.get(key, {}) | value if isinstance(value, dict) else value for key, value in scenario.items()
    }
    (tmp_path / "scenario.yaml").write_text(yaml.safe_dump(merged, sort_keys=False))
    command = [sys.executable, "-m", "slothound", "run", "scenario.yaml", "--sim", "--out", "run", "--workers", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((tmp_path / "run/summary.json").read_text())


def causes(cell):
    return {name: client["diagnosis"]["cause"] for name, client in cell["clients"].items()}


def test_each_reader_gets_its_own_diagnosis(tmp_path):
    clients = {
        "app": {"kind": "fast", "parser": "sseclient"},
        "joiner": {"kind": "fast", "parser": "join"},
        "redraw": {"kind": "fast", "render": {"per_chunk": "50ms"}},
        "phone": {"kind": "lazy", "tokens_per_s": 20},
    }
    (cell,) = run(tmp_path, clients=clients, server={"parallel": 8}, duration=6)["cells"]
    expected = {"chat": "healthy", "app": "healthy", "joiner": "parser", "redraw": "consumer", "phone": "consumer"}
    assert causes(cell) == expected


@pytest.mark.parametrize(
    ("cause", "scenario"),
    [
        ("queue", {"users": 3, "server": {"parallel": 1}}),
        ("prefill", {"simulator": {"prefill_tokens_per_s": 25}}),
        ("stalls", {"simulator": {"stall_every": 30, "stall": 1.5}}),
    ],
)
def test_each_fault_of_the_server_gets_its_diagnosis(tmp_path, cause, scenario):
    (cell,) = run(tmp_path, **scenario)["cells"]
    assert causes(cell) == {"chat": cause}


@pytest.mark.real
def test_nginx_is_blamed_only_when_it_holds_the_stream(tmp_path):
    proxy = {
        "command": [program("nginx"), "-e", "stderr", "-c", "${config}"],
        "config": NGINX,
        "settings": {"gzip": "off"},
    }
    workload = {"headers": {"Accept-Encoding": "gzip"}}
    passing, holding = run(tmp_path, proxy=proxy, workload=workload, sweep={"proxy.settings.gzip": ["off", "on"]})[
        "cells"
    ]
    assert [causes(passing), causes(holding)] == [{"chat": "healthy"}, {"chat": "proxy"}]
    split = holding["clients"]["chat"]["time_split"]
    assert split["delivery_s"] > 0.7 > split["queue_s"]


@pytest.mark.heavy
def test_streamed_and_buffered_throughput_agree_when_a_request_lasts_most_of_the_window(tmp_path):
    summary = run(
        tmp_path,
        clients={"chat": {"kind": "buffered"}},
        workload={"output_tokens": 200},
        users=2,
        warmup=1,
        duration=5,
        sweep={"clients.chat.stream": [False, True]},
    )
    (pair,) = summary["streaming"]
    assert pair["buffered_tokens_per_s"] == approx(2 * 50, rel=0.03)
    assert pair["streamed_tokens_per_s"] == approx(pair["buffered_tokens_per_s"], rel=0.01)
    assert pair["cost"] is None  # so few requests cannot bound it


@pytest.mark.heavy
def test_the_search_lands_on_the_simulators_slots(tmp_path):
    """A fourth user on three slots waits for a whole answer of 1 s."""
    summary = run(tmp_path, server={"parallel": 3}, duration=2, gates=["ttft.max < 600ms"], search={"min": 2, "max": 6})
    (found,) = summary["capacity"]
    assert (found["value"], found["fails_at"], found["confirmed"]) == (3, 4, True)
