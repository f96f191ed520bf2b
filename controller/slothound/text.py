"""Text from a server or a scenario, made fit for one line of a file or a terminal."""

from slothound.security.secrets import redacted


def one_line(text: str, limit: int = 300) -> str:
    """Drops secrets, line breaks, escape codes and other unprintable characters, and then cuts the rest to `limit`."""
    printable = "".join(char if char.isprintable() else " " for char in text[: 4 * limit + 200])
    line = redacted(" ".join(printable.split()), headers=False)
    return line if len(line) <= limit else line[: limit - 1] + "…"
