import pytest

from scenario.prompts.reading_support import lengths, lines, read
from slothound.scenario.prompts.context_fit import file_fit, fitted
from slothound.scenario.workload import Workload

TRACE = "Timestamp,Request tokens,Response tokens\n0,900,99\n1,900,100\n2,50000,700\n3,300,5000\n"


def words(messages):
    return sum(len(message["content"].split()) for message in messages)


def test_only_what_is_too_long_is_shortened(saved):
    entries, workload = read(saved("t.csv", TRACE), trace=True).entries, Workload()
    fit = file_fit(entries, workload, 1000, words)
    assert (fit.shortened, fit.needed_tokens) == (3, 50_701)
    assert lengths(fitted(entries, workload, fit)) == [(0, 900, 99), (1, 899, 100), (2, 500, 499), (3, 300, 699)]


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"scale": 0.5, "output_scale": 0.1}])
def test_at_the_advised_scale_everything_fits_and_little_room_is_left(saved, options):
    def fit(**scales):
        return file_fit(read(saved("t.csv", TRACE), **scales).entries, Workload(**scales), 1000, words)

    advised = fit(**options).scale
    assert fit(**options | {"scale": advised}).shortened == 0
    assert fit(**options | {"scale": advised * 1.1}).shortened == 1


def test_no_scale_is_advised_where_an_output_alone_is_too_long(saved):
    assert file_fit(read(saved("t.csv", TRACE)).entries, Workload(output_scale=1), 1000, words).scale is None


def test_a_text_is_left_out_by_its_tokens_and_a_question_by_all_that_came_before(saved):
    records = [{"prompt": "a " * 950}, {"prompt": "elephant " * 500}, {"turns": ["a " * 500, "a " * 500]}]
    entries, workload = read(saved("t.jsonl", lines(*records))).entries, Workload(output_tokens=100)
    fit = file_fit(entries, workload, 1000, words)
    assert fit.left_out == [0, 3]
    assert [len(entry.steps) for entry in fitted(entries, workload, fit)] == [0, 1]
