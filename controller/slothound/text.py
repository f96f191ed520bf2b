"""Text from a server or a scenario, made fit for one line of a file or a terminal."""


def one_line(text: str, limit: int = 300) -> str:
    """Drops line breaks, escape codes and other unprintable characters, and cuts the rest to `limit`."""
    printable = "".join(char if char.isprintable() else " " for char in text[: 4 * limit])
    line = " ".join(printable.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
