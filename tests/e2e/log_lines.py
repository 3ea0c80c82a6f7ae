"""Reads the log that `serve` writes on standard error, strictly: each line must be an event."""

import json
import re
from dataclasses import dataclass
from datetime import datetime

from product import Server

# As text, the target is left out where it is only the name of a module.
TEXT = re.compile(r"(\S+) +(TRACE|DEBUG|INFO|WARN|ERROR) (?:(access): )?(.*)")


@dataclass
class Line:
    time: datetime
    level: str
    target: str | None
    message: str


def from_text(line: str) -> Line:
    found = TEXT.fullmatch(line)
    assert found, f"not an event: {line}"
    return Line(datetime.fromisoformat(found[1]), found[2], found[3], found[4])


def from_json(line: str) -> Line:
    event = json.loads(line)
    return Line(datetime.fromisoformat(event["timestamp"]), event["level"], event["target"], event["message"])


def logged(server: Server, *words: str) -> list[Line]:
    """The events so far whose messages hold all the words."""
    parse = from_json if "json" in server.process.args else from_text
    # The last line may be half written.
    lines = [parse(line) for line in server.stderr.split("\n")[:-1]]
    return [line for line in lines if all(word in line.message for word in words)]
