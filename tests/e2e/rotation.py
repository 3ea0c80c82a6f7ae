"""A program that writes a log, and logrotate, whose steps come in its own order."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from file_bytes import COMPRESSORS, append

# The names of a rotated `app.jsonl`. A dated one keeps its name, and a numbered one moves up at each rotation.
SCHEMES = {
    "number": "app.jsonl.{number}",
    "date": "app.jsonl-{day:%Y%m%d}",
    "iso_date": "app.jsonl.{day}",
    "seconds": "app.jsonl-{day:%s}",
    "stem_number": "app.{number}.jsonl",
    "stem_date": "app-{day:%Y%m%d}.jsonl",
}
ENDINGS = {"gzip": ".gz", "zstd": ".zst"}


@dataclass
class Log:
    """Each line is `{"id": 1, "n": N}`, with N counting up from 0. `steps` has all that happened, for a failure."""

    folder: Path
    scheme: str = "number"
    copytruncate: bool = False
    compress: str | None = None
    delaycompress: bool = False
    keep: int = 3
    lines: int = 0
    steps: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.live = self._open = self.folder / "app.jsonl"
        self.live.touch()
        # The rotated files, newest first.
        self._rotated: list[Path] = []
        self._day = date(2025, 2, 27)

    def write(self, count: int = 1) -> None:
        """The lines go to the file that the program has open, whatever it is now called."""
        numbers = range(self.lines, self.lines + count)
        append(self._open, "".join(json.dumps({"id": 1, "n": n}) + "\n" for n in numbers))
        self.lines += count
        self.steps.append(f"write {list(numbers)} to {self._open.name}")

    def rotate(self) -> None:
        for _ in self.rotating():
            pass

    def rotating(self) -> Iterator[None]:
        """One rotation, which pauses after each change to the folder. A line may be written at any pause."""
        if self.compress and self.delaycompress and self._rotated:
            yield from self._compress()
        if "{number}" in SCHEMES[self.scheme]:
            for at, old in reversed(list(enumerate(self._rotated))):
                ending = old.suffix if old.suffix in ENDINGS.values() else ""
                self._rotated[at] = self._rename(old, self._name(at + 2) + ending)
                yield
        self._day += timedelta(1)
        self._rotated.insert(0, self.folder / self._name(1))
        if self.copytruncate:
            shutil.copyfile(self.live, self._rotated[0])
            self.steps.append(f"copy to {self._rotated[0].name}")
            yield
            # logrotate loses what is written between these two steps, so such lines are added to the copy first.
            with self._rotated[0].open("ab") as copy:
                copy.write(self.live.read_bytes()[copy.tell() :])
            self.live.write_bytes(b"")
            self.steps.append("truncate")
            yield
        else:
            self._open = self._rename(self.live, self._rotated[0].name)
            yield
            self.live.touch()
            self.steps.append("create")
            yield
            # The program is now told to open its log again.
            self._open = self.live
        if self.compress and not self.delaycompress:
            yield from self._compress()
        if len(self._rotated) > self.keep:
            self._remove(self._rotated.pop())
            yield

    def _name(self, number: int) -> str:
        return SCHEMES[self.scheme].format(number=number, day=self._day)

    def _rename(self, path: Path, name: str) -> Path:
        self.steps.append(f"rename {path.name} to {name}")
        return path.rename(self.folder / name)

    def _remove(self, path: Path) -> None:
        self.steps.append(f"remove {path.name}")
        path.unlink()

    def _compress(self) -> Iterator[None]:
        assert self.compress
        plain = self._rotated[0]
        packed = self._rotated[0] = plain.with_name(plain.name + ENDINGS[self.compress])
        packed.write_bytes(COMPRESSORS[self.compress](plain.read_bytes()))
        shutil.copystat(plain, packed)
        self.steps.append(f"compress {plain.name}")
        yield
        self._remove(plain)
        yield
