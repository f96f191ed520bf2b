"""The templates of a proxy and of a launched server: ${name} is filled in, and $${name} gives ${name}."""

import re
from collections.abc import Collection, Mapping

from slothound.scenario.base import Invalid, suggestion

_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}\s]*)\}")


def placeholders(text: str) -> list[str]:
    return [name for escaped, name in _PLACEHOLDER.findall(text) if not escaped]


def check_template(text: str, known: Collection[str], *below: str) -> None:
    for name in placeholders(text):
        if name not in known:
            advice = f"{suggestion(name, known)} Write $${{{name}}} to pass it on as it is."
            raise Invalid(f"uses ${{{name}}}, which is not a placeholder. {advice}", *below)


def render(text: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda match: match[0][1:] if match[1] else str(values[match[2]]), text)
