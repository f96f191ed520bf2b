import pytest

from slothound.errors import BadInput
from slothound.scenario.loading.loader import load


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Saves text or bytes as s.yaml in the working folder, and loads it."""
    monkeypatch.chdir(tmp_path)

    def save_and_load(text, *overrides, **options):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load("s.yaml", overrides, **options)

    return save_and_load


@pytest.fixture
def refusal(loaded):
    """The message with which a scenario is refused."""

    def message(text, *overrides, **options):
        with pytest.raises(BadInput) as caught:
            loaded(text, *overrides, **options)
        return str(caught.value)

    return message
