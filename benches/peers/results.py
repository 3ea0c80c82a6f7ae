"""The samples of every case that has run, in one JSON file. A partial run replaces only the sides that it ran."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from peers.case import whole
from peers.process import Sample


@dataclass(frozen=True)
class Timing:
    changes: int
    samples: list[Sample]
    # When the command began. Sides that differ in it did not run in turns.
    run: str


@dataclass
class Results:
    versions: dict[str, str] = field(default_factory=dict)
    cases: dict[str, dict[str, Timing]] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Results":
        if not path.exists():
            return Results()
        stored = json.loads(path.read_text())
        cases = {
            name: {
                side: Timing(timing["changes"], [Sample(**sample) for sample in timing["samples"]], timing["run"])
                for side, timing in sides.items()
            }
            for name, sides in stored["cases"].items()
        }
        return Results(stored["versions"], cases)

    def write(self, path: Path) -> None:
        with whole(path) as part:
            part.write_text(json.dumps(asdict(self), indent=1))
