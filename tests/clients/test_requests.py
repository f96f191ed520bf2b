"""What goes out on the wire: TLS, the key, headers, body fields and each endpoint."""

import pytest
import trustme

from support.runs import run
from support.scripted import CLOSE, finish, scripted, token

SCRIPTS = {"ok": [token("a"), 0.02, token("b"), finish(2)]}
KEY = "sk-never-in-a-file"


@pytest.fixture
def secured(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with scripted(SCRIPTS, authority.issue_cert("127.0.0.1")) as server:
        yield server


def test_https_with_a_prefix_a_key_headers_and_body_fields(tmp_path, secured):
    scenario = {
        "server": {"ca_file": "ca.pem"},
        "workload": {
            "output_tokens": 7,
            "body": {"script": "ok", "top_k": 3},
            "headers": {"X-Team": "t-${SLOTHOUND_TEAM}"},
        },
        "clients": {
            "chat": {"kind": "fast", "max_requests": 2},
            "lazy": {"kind": "lazy", "max_requests": 2, "workload": {"endpoint": "completions", "model": "named"}},
            "app": {"kind": "fast", "parser": "sseclient", "max_requests": 2, "workload": {"endpoint": "completion"}},
        },
    }
    env = {"SLOTHOUND_API_KEY": KEY, "SLOTHOUND_TEAM": "blue"}
    result = run(tmp_path, scenario, "--url", f"{secured.url}/team/llm/v1/", env=env)

    assert [row["outcome"] for row in result.requests()] == ["completed"] * 6
    expected = {
        "/team/llm/v1/chat/completions": ("found-model", "messages", "max_tokens"),
        "/team/llm/v1/completions": ("named", "prompt", "max_tokens"),
        "/team/llm/completion": ("found-model", "prompt", "n_predict"),
    }
    assert {request["path"] for request in secured.seen} == expected.keys()
    for request in secured.seen:
        model, prompt, limit = expected[request["path"]]
        assert (request["body"]["model"], request["body"][limit]) == (model, 7)
        assert request["body"][prompt]
        assert (request["body"]["top_k"], request["body"]["ignore_eos"]) == (3, True)
        assert (request["headers"]["Authorization"], request["headers"]["X-Team"]) == (f"Bearer {KEY}", "t-blue")
    assert not [path for path in result.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_certificate_from_an_unknown_authority_is_refused(tmp_path, secured):
    result = run(tmp_path, {"clients": {"chat": {"kind": "fast"}}}, "--url", secured.url, code=3)
    assert "server.ca_file" in result.stderr
    assert not secured.seen


def test_a_connection_that_the_server_gave_up_is_no_error(tmp_path):
    def end_the_body(handler, seen):
        handler.wfile.write(b"0\r\n\r\n")

    # It promises keep-alive, and closes a moment later: as the next request arrives, or before it.
    scripts = {"rude": [token("a"), finish(1), end_the_body, 0.2, CLOSE]}
    client = {"kind": "fast", "max_requests": 3, "workload": {"body": {"script": "rude"}}}
    with scripted(scripts) as server:
        result = run(
            tmp_path, {"clients": {"eager": client, "idle": client | {"think_time": 0.5}}}, "--url", server.url
        )
    assert [row["outcome"] for row in result.requests()] == ["completed"] * 6
    assert len(server.seen) == len(result.all_requests)
