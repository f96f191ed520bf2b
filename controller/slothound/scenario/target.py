"""What the load is sent to: a server, a proxy in front of it, or the simulator."""

import re
from collections.abc import Mapping
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from slothound.scenario.base import Block, Invalid, suggestion
from slothound.scenario.units import Count, Flag, Number, Period, Rate, Seconds, Size, Text, number
from slothound.simulator import SimulatorProfile

TARGET_KEYS = ("url", "model", "hf")
PLACEHOLDERS = ("host", "port", "upstream", "upstream_host", "upstream_port", "dir", "config")

_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}\s]*)\}")
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f]*:[0-9a-f:.]+(%\w+)?", re.ASCII)
_SECRET_FLAGS = {"--api-key": "SLOTHOUND_API_KEY", "--hf-token": "HF_TOKEN", "-hft": "HF_TOKEN"}
_OWN_FLAGS = {
    "port": ("--port",),
    "host": ("--host",),
    "model": ("-m", "--model"),
    "hf": ("-hf", "-hfr", "--hf-repo"),
}
# These may stand in `args`, but not beside their key: one would silently win.
_KEY_FLAGS = {"parallel": ("-np", "--parallel"), "ctx_size": ("-c", "--ctx-size"), "timeout": ("-to", "--timeout")}


def _url(text: str) -> str:
    """No message repeats the text, which may hold a secret."""
    url = text.strip()
    url = url if "://" in url else f"http://{url}"
    if "@" in url:
        raise Invalid("holds a user name or password. Take it out, and set SLOTHOUND_API_KEY in the environment.")
    if "?" in url or "#" in url:
        raise Invalid("cannot have a query or a fragment. Give the base address, such as http://localhost:8080.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.port != 0 and _HOST.fullmatch(parts.hostname or "")
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url) or parts.netloc.endswith(":"):
        raise Invalid("must be an http:// or https:// address with a host, such as http://localhost:8080.")
    return parts.geturl()


def checked_url(text: str) -> str:
    """The address with its scheme, which is http where none is given. Raises BadInput."""
    try:
        return _url(text)
    except Invalid as error:
        raise Invalid(f"The URL {error}") from None


Url = Annotated[str, AfterValidator(_url)]


class Server(Block):
    """`url` attaches to a running server. `model` or `hf` launches llama-server with the launch keys."""

    url: Url | None = None
    monitor_url: Url | None = None
    """Where /slots and /metrics are read, when `url` is a proxy that hides them."""
    ca_file: Text | None = None
    """A certificate authority to trust for HTTPS, in place of the system's."""
    model: Text | None = None
    """A GGUF file, or `tiny`."""
    hf: Text | None = None
    parallel: Size | None = None
    ctx_size: Size | None = None
    timeout: Period | None = None
    args: list[Text] = Field(default=[])
    host: Text = "127.0.0.1"
    """The address that a launched server binds. Workers on other machines need one that they can reach."""
    port: Annotated[int, Field(ge=1, le=65535), BeforeValidator(number)] | None = None
    start_timeout: Period = 600
    idle_timeout: Period = 60
    """How long the slots may take to go idle between cells."""
    hang_timeout: Period = 30
    """How long the server may generate nothing, beyond what waiting requests should take, before it is hung."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [key for key in TARGET_KEYS if getattr(self, key) is not None]
        if len(given) > 1:
            raise Invalid(f"cannot stand beside server.{given[0]}: url attaches, and model or hf launches.", given[1])
        for index, argument in enumerate(self.args):
            # llama-server reads an underscore in a flag as a hyphen.
            flag = re.split(r"[=\s]", argument.strip())[0].replace("_", "-")
            if variable := _SECRET_FLAGS.get(flag):
                raise Invalid(f"is {flag}, a secret. Set {variable} in the environment instead.", "args", str(index))
            for key, flags in (_OWN_FLAGS | _KEY_FLAGS).items():
                if flag in flags and (key in _OWN_FLAGS or getattr(self, key) is not None):
                    raise Invalid(f"is {flag}, which server.{key} sets. Use that key alone.", "args", str(index))
        return self


LAUNCH_KEYS = ("model", "hf", "parallel", "ctx_size", "timeout", "args", "host", "port", "start_timeout")


class Simulator(Block):
    """Used only under `--sim`. A null leaves the simulator's default."""

    profile: SimulatorProfile | None = None
    tokens_per_s: Rate | None = None
    slowdown: Number | None = None
    prefill_tokens_per_s: Rate | None = None
    first_token: Seconds | None = None
    cap: Period | None = None
    max_queue: Count | None = None
    stall_every: Size | None = None
    stall: Seconds | None = None
    reasoning_tokens: Count | None = None


class Proxy(Block):
    """A program in front of the server.

    `command` and `config` are templates. They may use ${host}, ${port}, ${upstream} (the server's URL),
    ${upstream_host}, ${upstream_port}, ${dir} (a scratch folder), ${config} (the written file) and each of `settings`.
    Any other `$` is left alone, and $${name} gives ${name}.
    """

    command: Annotated[list[Text], Field(min_length=1)]
    config: Text = ""
    config_name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "proxy.conf"
    settings: dict[str, Text] = Field(default={})

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.settings:
            if name in PLACEHOLDERS or not name.isidentifier():
                raise Invalid("needs another name: one word that is not a built-in placeholder.", "settings", name)
        known = [*PLACEHOLDERS, *self.settings]
        templates = [(("command", str(index)), text) for index, text in enumerate(self.command)]
        for below, text in [*templates, (("config",), self.config)]:
            for escaped, name in _PLACEHOLDER.findall(text):
                if not escaped and name not in known:
                    advice = f"{suggestion(name, known)} Write $${{{name}}} to pass it on as it is."
                    raise Invalid(f"uses ${{{name}}}, which is not a placeholder. {advice}", *below)
        return self

    def render(self, text: str, values: Mapping[str, object]) -> str:
        """Fills a template from `values` and this proxy's settings."""
        known = {**self.settings, **values}
        return _PLACEHOLDER.sub(lambda match: match[0][1:] if match[1] else str(known[match[2]]), text)


class Needs(Block):
    """Checked before any load."""

    launch: Flag = False
    """slothound must launch the server itself."""
    slots: Size | None = None
    """The server must have exactly this many slots."""
