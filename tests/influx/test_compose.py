"""docker-compose.yml with no Docker engine: as Compose resolves it, and its containers' commands run here."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest
import requests
import typer

from influx.grafana import DASHBOARDS, FOLDER, ROOT, provisioning
from slothound.cli import app
from support import components
from support.faults import background
from support.llama import free_port, wait_for

pytestmark = pytest.mark.real


def services(tmp_path, settings, *arguments):
    """As Compose resolves them, with `settings` as the .env file."""
    (tmp_path / "env").write_text(settings)
    command = [components.program("docker-compose"), "--env-file", tmp_path / "env", *arguments]
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    done = subprocess.run([*command, "config", "--format", "json"], cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_starts_two_pinned_services_on_loopback(tmp_path):
    found = services(tmp_path, (ROOT / ".env.example").read_text())
    assert "ports" not in found.pop("credentials")
    assert set(found) == {"influxdb", "grafana"}
    for service in found.values():
        assert re.search(r":\d+\.\d+\.\d+$", service["image"])
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert service["healthcheck"]["test"]
        assert any(volume["type"] == "volume" for volume in service["volumes"])
        assert not any(value for name, value in service["environment"].items() if "PASSWORD" in name)
    mounts = {volume["target"]: volume["source"] for volume in found["grafana"]["volumes"] if volume["type"] == "bind"}
    for kind in ("datasources", "dashboards", "alerting"):
        assert provisioning(kind)["apiVersion"] == 1
        assert mounts[f"/etc/grafana/provisioning/{kind}"] == str(FOLDER / "provisioning" / kind)
    path = provisioning("dashboards")["providers"][0]["options"]["path"]
    assert mounts[path] == str(FOLDER)
    home = found["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home.removeprefix(f"{path}/") in DASHBOARDS
    (datasource,) = provisioning("datasources")["datasources"]
    assert datasource["url"] == f"http://influxdb:{found['influxdb']['ports'][0]['target']}"
    assert datasource["jsonData"]["dbName"] == "slothound"


def test_the_load_profile_gives_commands_that_slothound_takes(tmp_path):
    found = services(tmp_path, "SERVER_URL=http://mac:8080\nWORKERS=5", "--profile", "load")
    parsed = {}
    for name in ("controller", "worker"):
        command, *arguments = found[name]["command"]
        parsed[name] = typer.main.get_command(app).commands[command].make_context(command, arguments).params
        assert "ports" not in found[name]
    assert (parsed["controller"]["url"], parsed["controller"]["expect_workers"]) == ("http://mac:8080", 5)
    assert found["worker"]["scale"] == 5
    assert parsed["worker"]["controller"] == parsed["controller"]["bind"].replace("0.0.0.0", "controller")
    assert all((ROOT / each["source"]).is_dir() for each in found["controller"]["volumes"] if each["type"] == "bind")


def command_of(service, tmp_path):
    """Its entrypoint and environment, with this machine's folders for its mounts. `config` doubles each dollar sign."""
    mounts = {"/credentials": tmp_path / "credentials", "/compose": ROOT / "compose"}
    mounts["/credentials"].mkdir(exist_ok=True)
    mounted = {volume["target"] for volume in service["volumes"]} & mounts.keys()

    def local(word):
        return re.sub(rf"(?<!\w)({'|'.join(mounted)})", lambda match: str(mounts[match[1]]), word.replace("$$", "$"))

    env = {name: value.replace("$$", "$") for name, value in service["environment"].items()}
    return list(map(local, service["entrypoint"])), env


def credentials(tmp_path, settings=""):
    command, env = command_of(services(tmp_path, settings)["credentials"], tmp_path)
    subprocess.run(command, env=env | {"PATH": os.defpath}, check=True)
    return {path.name: path.read_text() for path in (tmp_path / "credentials").iterdir()}


def test_credentials_are_random_and_kept_unless_they_are_given(tmp_path):
    (tmp_path / "other").mkdir()
    first, other = credentials(tmp_path), credentials(tmp_path / "other")
    assert len({*first.values(), *other.values()}) == 10
    assert all(len(value) >= 32 for value in first.values())
    assert credentials(tmp_path) == first
    given = {"influxdb-password": "abc", "influxdb-token": "slothound:abc", "grafana-password": "a b$c"}
    assert credentials(tmp_path, "INFLUXDB_PASSWORD=abc\nGRAFANA_PASSWORD='a b$c'") == first | given


def test_each_container_is_started_with_its_credentials(tmp_path):
    made, found = credentials(tmp_path), services(tmp_path, "", "--profile", "load")

    def environment(name):
        command, env = command_of(found[name], tmp_path)
        command = [re.sub(r"exec \S+", "exec env", word) for word in command]
        lines = subprocess.check_output(command, env=env | {"PATH": os.defpath}, text=True).splitlines()
        return dict(line.split("=", 1) for line in lines)

    grafana, controller, worker = map(environment, ("grafana", "controller", "worker"))
    (datasource,) = provisioning("datasources")["datasources"]
    assert grafana["GF_SECURITY_ADMIN_PASSWORD"] == made["grafana-password"]
    assert grafana[datasource["secureJsonData"]["password"].removeprefix("$")] == made["influxdb-reader-password"]
    assert "GF_AUTH_ANONYMOUS_ENABLED" not in grafana
    assert controller["SLOTHOUND_INFLUX_TOKEN"] == made["influxdb-token"]
    assert controller["SLOTHOUND_WORKER_SECRET"] == worker["SLOTHOUND_WORKER_SECRET"] == made["worker-secret"]


@contextmanager
def influxd(tmp_path, command, env):
    """Yields a function that posts to it, and returns the answer."""
    port, config = free_port(), tmp_path / "influxdb.conf"
    config.write_text(
        f'reporting-enabled = false\nbind-address = "127.0.0.1:{free_port()}"\n[meta]\ndir = "{tmp_path}/meta"\n'
        f'[data]\ndir = "{tmp_path}/data"\nwal-dir = "{tmp_path}/wal"\n[http]\nbind-address = "127.0.0.1:{port}"\n'
    )
    env = env | {"INFLUXDB_CONFIG_PATH": str(config), "SETUP_PORT": str(free_port())}
    with (
        (tmp_path / "log").open("a") as log,
        background(command, env=env, stdout=log, stderr=log) as process,
        requests.Session() as http,
    ):
        http.trust_env = False
        wait_for(f"http://127.0.0.1:{port}/ping", process)
        yield lambda path, data, *auth: http.post(
            f"http://127.0.0.1:{port}/{path}?db=slothound", data, auth=auth or None
        )
        process.terminate()
        process.wait(60)


def test_a_volume_with_no_password_gets_one_and_keeps_its_data(tmp_path):
    count = {"q": "SELECT count(n) FROM old"}
    with influxd(tmp_path, [components.program("influxd")], {"INFLUXDB_REPORTING_DISABLED": "true"}) as post:
        assert post("query", {"q": "CREATE DATABASE slothound"}).ok
        assert post("write", "old n=1 1").ok
    (datasource,) = provisioning("datasources")["datasources"]
    tokens = []
    for points, settings in enumerate(("", r'''INFLUXDB_PASSWORD="it's \\ a:b"'''), 2):
        made = credentials(tmp_path, settings)
        tokens.append(made["influxdb-token"].split(":", 1))
        reader = datasource["user"], made["influxdb-reader-password"]
        with influxd(tmp_path, *command_of(services(tmp_path, settings)["influxdb"], tmp_path)) as post:
            assert post("write", f"old n=1 {points}", *tokens[-1]).status_code == 204
            assert post("query", count, *reader).json()["results"][0]["series"][0]["values"][0][1] == points
            assert post("write", "old n=1", *reader).status_code == 403
            assert post("write", "old n=1").status_code == post("query", count).status_code == 401
            assert [post("query", count, *token).status_code for token in tokens[:-1]] == [401] * (points - 2)
    assert tokens[-1] == ["slothound", r"it's \ a:b"]
    assert tokens[0][1] not in (tmp_path / "log").read_text()
