"""What a benchmark is made of: cases, each with sides that take turns on the same input."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from peers.process import Sample


@dataclass(frozen=True)
class Setting:
    viewmill: Path
    # Cargo's, in which each peer has a folder.
    target: Path
    cache: Path
    # Multiplies the size of every input.
    scale: float
    has_peers: bool
    # Closed after the last case.
    stack: ExitStack = field(default_factory=ExitStack)


@dataclass(frozen=True)
class Side:
    changes: int
    time: Callable[[], Sample]
    # Runs once more, untimed, and exits if the result is wrong.
    verify: Callable[[], None]
    # Only for those of Viewmill's sides that read files.
    line: list[str] | None = None


@dataclass(frozen=True)
class Case:
    name: str
    # Makes whatever input the cache lacks.
    sides: Callable[[Setting], dict[str, Side]]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def sql(file: str, /, dialect: str = "", **values: object) -> str:
    """The text of sql/FILE.DIALECT.sql, or else of sql/FILE.sql, with each `$name` filled in."""
    folder = Path(__file__).parent / "sql"
    path = own if (own := folder / f"{file}.{dialect}.sql").exists() else folder / f"{file}.sql"
    return Template(path.read_text()).substitute(values).strip()


def tables_in(query: str, names: Iterable[str]) -> list[str]:
    """Those that the query reads, so that no engine spends time on the others."""
    clauses = re.findall(r"\b(?:FROM|JOIN)\b(.*?)(?=\b(?:SELECT|JOIN|ON|WHERE|GROUP|AS)\b|$)", query, re.MULTILINE)
    return [name for name in names if name in re.findall(r"\w+", " ".join(clauses))]


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A file or folder to write in place of `path`, so that an interrupted run leaves no half input in the cache."""
    part = path.with_name(f"{path.name}.part")
    yield part
    part.rename(path)
