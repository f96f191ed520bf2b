"""Each mistake gets one message with its file, line, key and way out."""

import pytest

from slothound.errors import BadInput
from slothound.scenario.loading.loader import load
from slothound.scenario.loading.sweep import Sweep

CHAT = "clients:\n  chat: {kind: fast}\n"


def test_the_whole_message(refusal):
    assert refusal("clients:\n  phone:\n    kind: lazy\n    tokens_per_sec: 5\n") == (
        "s.yaml:4: clients.phone.tokens_per_sec is not a setting of a lazy client. Did you mean tokens_per_s?"
    )


@pytest.mark.parametrize(
    ("client", "says"),
    [
        ("kind: fast, output_tokens: 5", "Did you mean clients.x.workload.output_tokens?"),
        ("kind: fast, workload: {think_time: 1}", "Did you mean clients.x.think_time?"),
        ("kind: fast, timeout: 5", "Did you mean timeouts?"),
        ("kind: fast, duration: 5", "Did you mean duration?"),
        ("kind: fast, tokens_per_s: 5", "It belongs to kind lazy."),
        ("kind: lasy", "clients.x.kind cannot be 'lasy'. Did you mean lazy?"),
        ("weight: 1", "clients.x has no kind. Choose from fast, lazy"),
        ("kind: fast, think_time: soon", "clients.x.think_time must be a time"),
        ("kind: fast, think_time: {dist: normal, mean: 1}", "clients.x.think_time.sd is missing"),
        ("kind: fast, think_time: {dist: normal, mean: 1, sdev: 1}", "Did you mean sd?"),
        ("kind: fast, think_time: {dist: uniform, min: 3, max: 1}", "think_time.min (3) is above max (1)"),
        ("kind: fast, think_time: {dist: choice, values: [1], weights: [1, 2]}", "one weight for each"),
        ("kind: fast, think_time: {dist: exponential, mean: 1, p95: 2}", "p95 has no meaning here"),
        ("kind: fast, arrivals: {}", "clients.x.arrivals needs a rate"),
        ("kind: fast, arrivals: {pattern: trace}", "needs a file with arrival times"),
        ("kind: fast, arrivals: {rate: 1}, batch: {items: 1}", "cannot stand beside arrivals"),
        ("kind: fast, users: 2, batch: {items: 1}", "batch.fan_out"),
        ("kind: lazy, parser: join", "clients.x.parser cannot be join"),
        ("kind: abandoning, parser: join", "clients.x.parser cannot be join"),
        ("kind: fast, workload: {shared_prefix_tokens: 128}", "clients.x.workload.shared_prefix_tokens (128)"),
        ("kind: fast, workload: {body: {n_predict: 5}}", "workload.output_tokens"),
        ("kind: fast, workload: {headers: {Content-Length: 5}}", "set by slothound"),
        ('kind: fast, workload: {headers: {X: "a\\r\\nb"}}', "line break"),
        ("kind: fast, workload: {headers: {a b: c}}", "HTTP forbids"),
        ("kind: fast, workload: {headers: {X: '${HOME}'}}", "${SLOTHOUND_NAME}"),
        ("kind: fast, workload: {headers: {X: '${SLOTHOUND_INFLUX_TOKEN}'}}", "InfluxDB token"),
        ("kind: fast, workload: {prompt_tokens: 2,000}", "comma"),
        ("kind: fast, weight:2", "Put a space after the colon"),
    ],
)
def test_in_a_client(refusal, client, says):
    message = refusal(f"clients:\n  x: {{{client}}}\n")
    assert message.startswith("s.yaml:2: ")
    assert says in message


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("parallel: 8", 3, "Did you mean server.parallel?"),
        ("think_time: 8", 3, "Did you mean clients.NAME.think_time?"),
        ("Sweeps: {}", 3, "Did you mean sweep?"),
        ("server.timeout: 5", 3, "nest it"),
        ("duration: 1:30", 3, "must be a time"),
        ("users: 2,000", 3, "comma"),
        ("warmup:", 3, "has no value"),
        ("users:\xa02", 3, "no-break space"),
        ("users: 2.5", 3, "whole number"),
        ("users: 1000k", 3, "at most 100,000"),
        ("  b: {kind: fast}\nusers: 1", 4, "need at least 2 (chat 1, b 1)"),
        ("duration: 5\nrequests: 5", 4, "Keep one"),
        ("users: 1\nusers: 2", 4, "users is given twice, first on line 3"),
        ("server:\n\tparallel: 1", 4, "not tabs"),
        ("server:\n  args: [a,\nusers: 3", 4, "not valid YAML"),
        ("server:\n  args:\n    - -t\n    - --port=1", 6, "server.port"),
        ("server: {parallel: 2, args: [-np, 4]}", 3, "server.parallel"),
        ("server: {url: localhost, model: tiny}", 3, "cannot stand beside server.url"),
        ("proxy:\n  command: [x]\n  config: ${prot}", 5, "Did you mean port?"),
        ("proxy:\n  command: [x, ${config}]", 4, "in quotes"),
        ("---\nusers: 2", 4, "second YAML document"),
        ("users: !!python/name:os.getcwd", 3, "tags"),
        ("users: &a [*a]", 3, "anchor"),
        ("sweep:\n  users:\n    - 1\n    - many", 6, "users must be a number"),
        ("sweep:\n  user:\n    - 1", 4, "Did you mean users?"),
        ("sweep:\n  sever.timeout: [1]", 4, "Did you mean server?"),
        ("sweep:\n  clients.chta.weight: [1]", 4, "Did you mean the client chat?"),
        ("sweep:\n  users: 4", 4, "must be a list"),
        ("sweep:\n  users: [1,000, 2,000]", 4, "comma"),
        ("sweep:\n  users: [1,500, 2,500]", 4, "comma"),
        ("sweep:\n  seed: [1, 2]", 4, "whole run"),
        ("users: 2\nsweep:\n  users.x: [1]", 5, "single value"),
        ("gates:\n  - leaked_share < 2%\n  - clients.chta.ttft.p95 < 1s", 5, "Did you mean chat?"),
        ("gates: [leak_share < 2%]", 3, "Did you mean leaked_share?"),
        ("gates: [chat.ttft.p95 < 1]", 3, "Did you mean clients.chat.ttft.p95?"),
        ("gates: [ttft < 1]", 3, "Did you mean ttft.p95?"),
        ("gates: [leaked_share < 2]", 3, "Did you mean 2%?"),
        ("gates: [ttft.p95 < 2%]", 3, "Give a time"),
        ("gates: [tokens_per_s > 2s]", 3, "not a time"),
        ("gates: [states.orphaned < 5]", 3, "Did you mean 5%?"),
        ("gates: [states.idle > 1s]", 3, "not a time"),
        ("gates: [gap.max < 5%]", 3, "Give a time"),
        ("gates: [queue.max < 5%]", 3, "not a share"),
        ("gates: [tokens_per_s > 90%]", 3, "not a share"),
        ("gates: [server.rss_peak_bytes < '500M']", 3, "not a time"),
        ("gates: [verdict == claen]", 3, "Did you mean clean?"),
        ("gates: [verdict = clean]", 3, "one of <"),
        ("search: {}", 3, "needs gates"),
        ("gates: [verdict == clean]\nsearch: {}\nsweep: {users: [1]}", 4, "also swept"),
        ("gates: [verdict == clean]\nsearch:\n  key: usrs", 5, "Did you mean users?"),
        ("gates: [verdict == clean]\nsearch:\n  key: workload.model", 5, "not a number"),
        ("gates: [verdict == clean]\nsearch:\n  min: 1.5", 5, "whole number"),
    ],
)
def test_in_a_scenario(refusal, text, line, says):
    message = refusal(f"{CHAT}{text}\n")
    assert message.startswith(f"s.yaml:{line}: ")
    assert says in message


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("users", "KEY=VALUE"),
        ("users=", "write null"),
        ("usrs=4", "--set: usrs is not a setting of a scenario. Did you mean users?"),
        ("users=[1", "--set users: this is not valid YAML"),
        ("sweep.users=[1, x]", "--set: users must be a number"),
        ("clients.chta=null", "Did you mean chat?"),
        ("clients.chat=null", "at least one client"),
        ("a..b=1", "not a dotted key"),
    ],
)
def test_in_an_override(refusal, override, says):
    assert says in refusal(CHAT, override)


@pytest.mark.parametrize(
    "text",
    [
        "workload: {headers: {Authorization: Bearer hunter2}}",
        "workload: {headers: {cookie: 'a=hunter2; b=${SLOTHOUND_B}'}}",
        "sweep: {workload.headers.X-Api-Key: [hunter2]}",
        "server: {url: 'http://me:hunter2@localhost'}",
        "server: {args: [--api-key, hunter2]}",
        "server: {args: [--api_key hunter2]}",
        "server: {args: [--hf-token=hunter2]}",
    ],
)
def test_a_secret_is_refused_and_never_repeated(refusal, text):
    message = refusal(CHAT + text)
    assert "environment" in message
    assert "hunter2" not in message


def test_variables_may_stand_in_secret_headers(loaded):
    sweep = loaded(CHAT + "workload: {headers: {Authorization: 'Basic ${SLOTHOUND_A}', Cookie: 'id=${SLOTHOUND_B}'}}")
    assert sweep.base.workload.headers["Cookie"] == "id=${SLOTHOUND_B}"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 25))
TEN = list(range(1, 11))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("# nothing\n", "is empty"),
        ("- a\n", "not a block"),
        (CHAT.encode("utf-16"), "s.yaml:1: this is not UTF-8"),
        (CHAT.encode() + b"name: caf\xe9", "s.yaml:3: this is not UTF-8"),
        (CHAT + "name: \x1b[2J", "U+001B"),
        (CHAT + "#" * 1_000_000, "1,000,000 bytes"),
        ("a: " + "[" * 400_000, "32 deep"),
        (BOMB, "100,000 values"),
        (CHAT + f"sweep: {{users: {TEN}, warmup: {TEN}, drain: {TEN}, grace: {TEN}}}", "1,000 cells"),
        (CHAT + f"server: {{args: {TEN * 300}}}\nsweep: {{users: {TEN}, warmup: {TEN}, drain: {TEN}}}", "in all"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_files_that_are_no_scenario_or_past_a_limit(refusal, content, says):
    assert says in refusal(content)


def test_a_folder_or_a_missing_file(tmp_path):
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(BadInput, match="is a folder"):
        load(str(tmp_path))
    with pytest.raises(BadInput, match=r"Did you mean .*mine\.yaml"):
        load(str(tmp_path / "mien.yaml"))


def test_a_document_gets_the_same_messages():
    with pytest.raises(BadInput, match=r"^scenario: usrs is not a setting of a scenario\. Did you mean users"):
        Sweep.from_document({"clients": {"a": {"kind": "fast"}}, "usrs": 1})
