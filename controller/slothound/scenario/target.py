"""What the load is sent to: a server, a proxy in front of it, or the simulator."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from slothound.scenario.base import Block, Invalid, KeyPath
from slothound.scenario.flags import flag_name, value_words
from slothound.scenario.templates import check_template, placeholders, render
from slothound.scenario.units import Count, Flag, Number, Period, Rate, Seconds, Size, Text, number
from slothound.security.header_values import ONLY_VARIABLES
from slothound.simulator import SimulatorProfile

HANG_TIMEOUT_S = 30
TARGET_KEYS = ("url", "model", "hf")
PLACEHOLDERS = ("host", "port", "upstream", "upstream_host", "upstream_port", "dir", "config")
TEMPLATE_KEYS = ("model", "hf", "parallel", "ctx_size", "timeout")  # a server.command heeds them only as placeholders
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)

_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f]*:[0-9a-f:.]+(%\w+)?", re.ASCII)
_SECRET_FLAG = re.compile(r"(.*-)?((api|master)-keys?|(hf|auth|access|api)-token|secret|password)|key|token|hft")
_SECRET_VARIABLE = re.compile(r"(\w*_)?(KEYS?|TOKEN|SECRET|PASSWORD)")
_OWN_FLAGS = {"port": ("port",), "host": ("host",), "model": ("m", "model"), "hf": ("hf", "hfr", "hf-repo")}
# These may be given as flags, but not beside their key: one would silently win.
_KEY_FLAGS = {"parallel": ("np", "parallel"), "ctx_size": ("c", "ctx-size"), "timeout": ("to", "timeout")}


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


def _words(command: object) -> object:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise Invalid("has a quote that is not closed.") from None


Url = Annotated[str, AfterValidator(_url)]


class Server(Block):
    """`url` attaches to a running server. `model` or `hf` launches llama-server, and `command` any other server."""

    url: Url | None = None
    monitor_url: Url | None = None
    """Where /slots and /metrics are read, when `url` is a proxy that hides them."""
    ca_file: Text | None = None
    """A certificate authority to trust for HTTPS, in place of the system's."""
    model: Text | None = None
    """A GGUF file, or `tiny`."""
    hf: Text | None = None
    binary: Text | None = None
    """The llama-server to launch: a path, or a name on PATH."""
    command: (
        Annotated[list[Text], Field(min_length=1), BeforeValidator(_words, json_schema_input_type=list[Text] | str)]
        | None
    ) = None
    """Launched in place of llama-server. It may use ${host}, ${port}, ${dir} and keys such as ${model}."""
    env: dict[str, Text | None] = Field(default={})
    """Variables for a launched server, with the same placeholders. Null takes an inherited one away."""
    flags: dict[str, JsonValue] = Field(default={})
    """The server's own flags by name, such as `batch-size: 128`. Null leaves one out."""
    model_name: Text | None = None
    """What requests to this server call the model, unless workload.model is set."""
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
    hang_timeout: Period = HANG_TIMEOUT_S
    """How long the server may generate nothing, beyond what waiting requests should take, before it is hung."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [key for key in TARGET_KEYS if getattr(self, key) is not None]
        if len(given) > 1:
            raise Invalid(f"cannot stand beside server.{given[0]}: url attaches, and model or hf launches.", given[1])
        if self.command and self.url:
            raise Invalid("cannot stand beside server.url: url attaches, and command launches.", "command")
        for below, text in self._texts():
            if "\0" in text:
                raise Invalid("cannot hold a NUL character.", *below)
            if self.command or below[0] == "env":
                self._check_template(text, below)
        for name, value in self.env.items():
            if not (name.isascii() and name.isidentifier()):
                raise Invalid("is not a variable's name, such as OLLAMA_NUM_PARALLEL.", "env", name)
            _refuse_secret_variable(name, value, ("env", name))
        for below, flag in self._named_flags():
            _refuse_secret_flag(flag, below)
            for key, names in {} if self.command else (_OWN_FLAGS | _KEY_FLAGS).items():
                if flag_name(flag) in names and (key in _OWN_FLAGS or getattr(self, key) is not None):
                    raise Invalid(f"is {flag}, which server.{key} sets. Use that key alone.", *below)
        if self.command and not (self.port or self.uses("port")):
            raise Invalid(
                "is not told where to listen. Add --host ${host} --port ${port} or, for Ollama, put "
                "OLLAMA_HOST=${host}:${port} before it.",
                "command",
            )
        return self

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
        for key, words in (("command", self.command or []), ("args", self.args)):
            yield from (((key, str(index)), word) for index, word in enumerate(words))
        for key, block in (("flags", self.flags), ("env", self.env)):
            yield from (((key, name), word) for name, value in block.items() for word in value_words(value))

    def _named_flags(self) -> Iterator[tuple[KeyPath, str]]:
        """Without their values, which may be secrets."""
        for name, value in self.flags.items():
            if not re.fullmatch(r"-{0,2}\w[\w.-]*", name):
                raise Invalid("holds something that is not a flag's name. Write each as `batch-size: 128`.", "flags")
            if value is not None:
                yield ("flags", name), f"--{flag_name(name)}"
        for below, text in self._texts():
            if below[0] in ("command", "args"):
                for word in text.split() if self.command else text.split()[:1]:  # as in the script of `sh -c`
                    if word.startswith("-"):
                        yield below, word.partition("=")[0].replace("_", "-")
                    elif assigned := ASSIGNMENT.fullmatch(word):
                        _refuse_secret_variable(assigned[1], assigned[2], below)

    def _check_template(self, text: str, below: KeyPath) -> None:
        secrets = [name for name in placeholders(text) if name.startswith("SLOTHOUND_")]
        if secrets and below[0] != "env":
            raise Invalid("would show a secret to every user of this machine. Pass it in server.env.", *below)
        check_template(text, ["host", "port", "dir", *TEMPLATE_KEYS, *secrets], *below)
        for name in placeholders(text):
            if name in TEMPLATE_KEYS and getattr(self, name) is None:
                raise Invalid(f"uses ${{{name}}}, but server.{name} is not set.", *below)

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in placeholders(text) for _, text in self._texts())

    def heeds(self, key: str) -> bool:
        """Whether this launch key can change anything."""
        if self.command and (key == "binary" or key in TEMPLATE_KEYS):
            return self.uses(key)
        return not self.url

    @property
    def launched(self) -> bool:
        return bool(self.model or self.hf or self.command)


def _refuse_secret_flag(flag: str, below: KeyPath) -> None:
    """Scenarios and run folders get shared, and both would keep it."""
    if _SECRET_FLAG.fullmatch(name := flag_name(flag)):
        variable = "HF_TOKEN" if name.startswith("hf") else "SLOTHOUND_API_KEY"
        raise Invalid(f"is {flag}, a secret. Set {variable} in the environment instead.", *below)


def _refuse_secret_variable(name: str, value: str | None, below: KeyPath) -> None:
    if value and _SECRET_VARIABLE.fullmatch(name) and not ONLY_VARIABLES.fullmatch(value):
        raise Invalid(f"is {name}, a secret. Set {name} in the environment instead.", *below)


LAUNCH_KEYS = (*TEMPLATE_KEYS, "binary", "command", "env", "flags", "args", "host", "port", "start_timeout")


class Simulator(Block):
    """Used only under `--sim`. A null leaves the simulator's default."""

    profile: SimulatorProfile | None = None
    tokens_per_s: Rate | None = None
    slowdown: Number | None = None
    prefill_tokens_per_s: Rate | None = None
    batch_size: Size | None = None
    """With one, each batch of a prefill blocks the other slots. `server.flags.batch-size` overrides it."""
    batch_cost: Seconds | None = None
    """Added to each such batch, so that small ones slow a prefill."""
    memory_tokens: Size | None = None
    """With a larger `server.ctx_size` than this, it fails to start."""
    host_cache_tokens: Count | None = None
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
        for index, text in enumerate(self.command):
            check_template(text, known, "command", str(index))
        check_template(self.config, known, "config")
        return self

    def render(self, text: str, values: Mapping[str, object]) -> str:
        """Fills a template from `values` and this proxy's settings."""
        return render(text, {**self.settings, **values})


class Needs(Block):
    """Checked before any load."""

    launch: Flag = False
    """slothound must launch the server itself."""
    slots: Size | None = None
    """The server must have exactly this many slots."""
