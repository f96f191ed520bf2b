"""A real influxd on loopback, with authentication on.

Debian's is 1.6, which lacks the /api/v2/write route and its `Token USER:PASSWORD` header. nginx maps both onto /write,
as InfluxDB 1.8 and later do inside.
"""

import itertools
import re
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import requests

from support.components import program
from support.llama import free_port, wait_for
from support.runs import slothound

USER, PASSWORD = "tester", "pw-5e1f0c"
TOKEN = f"{USER}:{PASSWORD}"

_INFLUXD = """
reporting-disabled = true
reporting-enabled = false # Debian renamed the key
bind-address = "127.0.0.1:{rpc_port}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
auth-enabled = true
log-enabled = false
"""
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log writes.log; client_max_body_size {body_limit}; proxy_request_buffering off; proxy_http_version 1.1;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    map $http_authorization $login {{ "~^Token ([^:]*):(.*)$" "&u=$1&p=$2"; }}
    server {{
        listen 127.0.0.1:{front_port};
        location / {{ return 404; }}
        location = /ping {{ proxy_pass http://127.0.0.1:{port}; }}
        location = /api/v2/write {{
            proxy_pass http://127.0.0.1:{port}/write?db=$arg_bucket&precision=$arg_precision$login;
        }}
    }}
}}
"""


class Influx:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.front_port = free_port()
        self.url = f"http://127.0.0.1:{self.front_port}"
        self._numbers = itertools.count()
        self._http = requests.Session()
        self._http.trust_env, self._http.auth = False, (USER, PASSWORD)

    def start(self):
        config = self.folder / "influxd.conf"
        config.write_text(_INFLUXD.format(folder=self.folder, port=self.port, rpc_port=free_port()))
        with (self.folder / "influxd.log").open("a") as log:
            self.process = subprocess.Popen([program("influxd"), "run", "-config", config], stdout=log, stderr=log)
        wait_for(f"http://127.0.0.1:{self.port}/ping", self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def series(self, text, bucket=None, epoch="ns"):
        answer = self._http.post(
            f"http://127.0.0.1:{self.port}/query", data={"q": text, "db": bucket, "epoch": epoch}, timeout=60
        )
        assert answer.ok, f"{text}: {answer.text}"
        (result,) = answer.json()["results"]
        assert "error" not in result, f"{text}: {result['error']}"
        return result.get("series", [])

    def writes(self):
        """The status of each write that has reached nginx."""
        return re.findall(r'/api/v2/write\S* HTTP/1.1" (\d+)', (self.folder / "writes.log").read_text())

    def bucket(self):
        name = f"bucket{next(self._numbers)}"
        self.series(f"CREATE DATABASE {name}")
        return Bucket(self, name)


class Bucket:
    def __init__(self, influx, name):
        self.influx, self.name = influx, name
        self.env = {"SLOTHOUND_INFLUX_TOKEN": TOKEN, "SLOTHOUND_INFLUX_BUCKET": name, "SLOTHOUND_INFLUX_WAIT_S": "60"}

    def rows(self, text, epoch="ns"):
        """Each with its series' tags."""
        return [
            series.get("tags", {}) | dict(zip(series["columns"], values, strict=True))
            for series in self.influx.series(text, self.name, epoch)
            for values in series["values"]
        ]

    def dump(self):
        """Every point, by measurement."""
        names = [row["name"] for row in self.rows("SHOW MEASUREMENTS")]
        return {name: self.rows(f'SELECT * FROM "{name}" GROUP BY *') for name in names}

    def wait_for(self, text, timeout_s=90):
        deadline = time.monotonic() + timeout_s
        while not (rows := self.rows(text)):
            assert time.monotonic() < deadline, f"no result for {text}"
            time.sleep(0.1)
        return rows


@contextmanager
def influxdb(folder, body_limit="25m"):
    server = Influx(folder)
    (folder / "nginx.conf").write_text(
        _NGINX.format(port=server.port, front_port=server.front_port, body_limit=body_limit)
    )
    command = [program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    server.start()
    with (folder / "nginx.log").open("w") as log:
        nginx = subprocess.Popen(command, stderr=log)
    try:
        wait_for(f"{server.url}/ping", nginx)
        server.series(f"CREATE USER {USER} WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        yield server
    finally:
        nginx.kill()
        nginx.wait()
        server.kill()


def view_of(output):
    """The parameters of the last dashboard link that a command printed."""
    return parse_qs(urlsplit(re.findall(r"Dashboard: (\S+)", output)[-1]).query)


def publish(path, bucket):
    done = slothound("publish", path, "--influx", bucket.influx.url, env=bucket.env)
    assert done.returncode == 0, done.stderr
    return done.stdout
