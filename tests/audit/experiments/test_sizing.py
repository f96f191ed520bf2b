import pytest

from slothound.audit.experiments.sizing import max_output


@pytest.mark.parametrize(
    ("context", "prompt_tokens", "output_tokens"), [(8192, 6000, 2128), (None, 64, 1920), (None, 6000, 960)]
)
def test_a_long_prompt_leaves_room_for_an_answer_where_the_context_is_not_told(context, prompt_tokens, output_tokens):
    assert max_output(context, prompt_tokens) == output_tokens
