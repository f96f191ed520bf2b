import pytest

from influx.influxd import influxdb


@pytest.fixture(scope="module")
def influx(tmp_path_factory):
    with influxdb(tmp_path_factory.mktemp("influxd")) as server:
        yield server


@pytest.fixture
def bucket(influx, monkeypatch):
    bucket = influx.bucket()
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)
    return bucket
