"""Tables, trees, colour and progress. Results go to stdout, and all else to stderr."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import IntEnum

import yaml

from ..rules.for_admins import printable
from ..rules.incidents import count as count

RED, GREEN, YELLOW = "31", "32", "33"


class Exit(IntEnum):
    OK = 0
    NOT_DONE = 1
    USAGE = 2
    NO_ACCESS = 3
    NOT_FOUND = 4
    INTERRUPTED = 130


class Failure(Exception):
    """Ends the command with one line on stderr."""

    def __init__(self, code: Exit, line: str) -> None:
        super().__init__(line)
        self.code = code


def coloured(text: str, colour: str | None) -> str:
    if colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\033[{colour}m{text}\033[0m"
    return text


def progress(text: str = "") -> None:
    """A line that the next one replaces, on a terminal only."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def note(text: str) -> None:
    progress()
    print(text, file=sys.stderr, flush=True)


def print_data(value: object, output: str, *, one_of_many: bool = False) -> None:
    """`output` is json or yaml."""
    progress()
    if output == "yaml":
        print_yaml([value], explicit_start=one_of_many)
    else:
        print(json.dumps(value, indent=None if one_of_many else 2), flush=True)


def print_yaml(documents: Sequence[object], *, explicit_start: bool = False) -> None:
    plain = json.loads(json.dumps(documents))  # or YAML would print anchors, and tags for enums
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump_all(plain, Dumper=dumper, sort_keys=False, explicit_start=explicit_start)
    print(text, end="", flush=True)


def print_table(header: Sequence[str], rows: Iterable[tuple[Sequence[str], str | None]]) -> None:
    """Each row comes with the colour of its last cell."""
    lines = [([printable(cell) for cell in row], colour) for row, colour in [(header, None), *rows]]
    widths = [max(len(cells[column]) for cells, _ in lines) for column in range(len(header) - 1)]
    progress()
    for (*cells, last), colour in lines:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(*padded, coloured(last, colour), sep="   ")


@dataclass
class Tree:
    label: str
    children: list["Tree"] = field(default_factory=list)
    colour: str | None = None

    def lines(self) -> Iterator[str]:
        yield coloured(printable(self.label), self.colour)
        for child in self.children:
            first, rest = ("└── ", "    ") if child is self.children[-1] else ("├── ", "│   ")
            for number, line in enumerate(child.lines()):
                yield (rest if number else first) + line


def age(time: timedelta) -> str:
    seconds = max(0, int(time.total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
