import pytest

from slothound.cli.check import check
from slothound.errors import BadInput


@pytest.fixture
def output(tmp_path, capsys):
    def run(text):
        (tmp_path / "s.yaml").write_text(text)
        check(str(tmp_path / "s.yaml"), [])
        return capsys.readouterr().out

    return run


def test_it_lists_cells_duration_and_needs(output, tmp_path):
    (tmp_path / "p.txt").write_text("a\nb\n")
    text = output("""
        workload: {prompts: p.txt}
        clients: {chat: {kind: fast}, api: {kind: buffered, arrivals: {rate: 2}}}
        users: 3
        warmup: 5s
        sweep: {server.timeout: [5s, 2min]}
    """)
    assert "2     120             35 s    chat ×3, api 2/s" in text
    assert "Duration: 70 s" in text
    assert "since it sweeps server.timeout" in text
    assert "Prompts: 2 prompts in" in text
    assert "Warning" not in text


def test_it_reads_the_prompt_files(output):
    with pytest.raises(BadInput, match=r"none\.txt: the prompt file cannot be read"):
        output("clients: {a: {kind: fast, workload: {prompts: none.txt}}}")


@pytest.mark.parametrize(
    ("client", "keys", "warning"),
    [
        ("kind: fast", "requests: 71", "needs 72 samples, and the cell gives at most 71."),
        ("kind: fast", "requests: 72", None),
        ("kind: fast", "requests: 24\nrepeats: 3", None),
        ("kind: fast", "requests: 20\nrepeats: 3", "at most 60."),
        ("kind: fast", "sweep: {requests: [10, 100]}", "cell 1 gives at most 10."),
        ("kind: fast, arrivals: {rate: 2}", "", "at most 60."),
        ("kind: fast, arrivals: {rate: 3}", "", None),
        ("kind: fast, arrivals: {stages: [{rate: 9, duration: 5}, {rate: 1, duration: 9}]}", "warmup: 4", "most 18."),
        ("kind: fast, batch: {items: 40}", "", "at most 40."),
        ("kind: fast, max_requests: 5", "users: 4", "at most 20."),
        ("kind: fast, think_time: 10", "users: 4", "at most 12."),
        ("kind: lazy, tokens_per_s: 10, workload: {output_tokens: 100}", "users: 2", "at most 6."),
        ("kind: stalled", "users: 8", "at most 8."),
        ("kind: fast, think_time: 1", "users: 6\nduration: 36", "must average under 2 s."),
        ("kind: fast", "users: 64\nduration: 1h", None),
        ("kind: buffered", "requests: 99", "has no TTFT"),
        ("kind: fast, batch: {items: 99}", "sweep: {users: [1, 2]}", "sweeping users changes nothing"),
        ("kind: fast, workload: {turns: 1}", "requests: 99\nsweep: {workload.turns: [1, 2]}", "changes nothing"),
    ],
)
def test_warnings(output, client, keys, warning):
    text = output(f"clients: {{a: {{{client}}}}}\ngates: [clients.a.ttft.p95 < 1s]\n{keys}")
    assert warning in text if warning else "Warning" not in text


@pytest.mark.parametrize(
    ("keys", "duration"),
    [("repeats: 3\nsweep: {duration: [10s, 20s]}", "90 s of load"), ("requests: 5", "depends on the server's speed")],
)
def test_the_duration_is_of_every_cell_and_repeat(output, keys, duration):
    assert f"Duration: {duration}" in output(f"clients: {{chat: {{kind: fast}}}}\n{keys}")
