"""A table of plain text, which renders to the terminal and to Markdown. Its text is never read as markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from slothound.formatting import MISSING, plural
from slothound.text import one_line

TEXT_LIMIT = 2000
STYLES = {"bad": "bold red", "warning": "bold yellow", "good": "bold green", "info": "bold cyan"}
_WORDS = {"bad": ("leak", "fail", "invalid", "regression"), "good": ("clean", "pass", "improvement")}
WORD_TONES = {word: tone for tone, words in _WORDS.items() for word in words}
WORD_TONES |= dict.fromkeys(("unknown", "partial", "not proven"), "warning")
WORD_TONES |= {"better": "good", "worse": "bad", "maybe worse": "warning", "failed": "bad", "degraded": "bad"}
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def plain(text: str) -> str:
    """One printable line."""
    return one_line(text, TEXT_LIMIT)


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is: no emphasis, link, HTML or table syntax."""
    return _MARKUP.sub(r"\\\g<0>", plain(text))


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = True
    spare: int = 0  # on a narrow terminal, columns are dropped from the highest `spare` down; 0 is always kept


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def keeping(self, indexes: Sequence[int]) -> "Table":
        rows = [[row[index] for index in indexes] for row in self.rows]
        return Table(self.title, [self.columns[index] for index in indexes], rows, self.note)

    def first(self, limit: int, where: str = "left out") -> "Table":
        if len(self.rows) <= limit:
            return self
        note = f"{plural(len(self.rows) - limit, 'more row')} {where}. {self.note}"
        return Table(self.title, self.columns, self.rows[:limit], note)

    def without_empty_columns(self) -> "Table":
        empty = {"", MISSING}
        return self.keeping([i for i in range(len(self.columns)) if not {row[i] for row in self.rows} <= empty])

    def markdown(self) -> str:
        lines = [
            [markdown_text(column.title) for column in self.columns],
            ["--:" if column.numeric else ":--" for column in self.columns],
            *([markdown_text(text) for text in row] for row in self.rows),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(filter(None, [f"### {markdown_text(self.title)}", body, markdown_text(self.note)]))

    def rich(self, width: int) -> RichTable:
        """Without its title and note. Numbers are never cut: spare columns go first, and then text wraps."""
        table = self
        while spare := max((column.spare for column in table.columns), default=0):
            if sum(min(each, 30) + 2 for each in table._widths()) - 2 <= width:
                break
            table = table.keeping([index for index, column in enumerate(table.columns) if column.spare != spare])
        rendered = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column, least in zip(table.columns, table._widths(), strict=True):
            header = Text(plain(column.title), style="dim not bold")
            if column.numeric:
                rendered.add_column(header, justify="right", width=least)
            else:
                rendered.add_column(header, overflow="fold", width=least if least <= 12 else None)
        for row in table.rows:
            rendered.add_row(*(Text(plain(text), style=STYLES.get(WORD_TONES.get(text, ""), "")) for text in row))
        return rendered

    def _widths(self) -> list[int]:
        """A title may wrap between its words."""
        return [
            max(len(text) for text in [*column.title.split(), *(plain(row[index]) for row in self.rows), " "])
            for index, column in enumerate(self.columns)
        ]
