"""Prints the licences and notices of the crates that the binary is built from, each text once."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

STEMS = ("licen", "copying", "notice", "unlicense")
# A crate that holds a C library has that one's licence a folder or two down.
PATTERNS = ("*", "*/*", "*/*/*")


def packages() -> list[dict[str, Any]]:
    """Those from a registry that `viewmill` needs on this machine, but for its tests."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    line = ["cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host]
    metadata = json.loads(subprocess.check_output(line))
    needs = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    waiting, found = [metadata["resolve"]["root"]], set()
    while waiting:
        for need in needs[waiting.pop()]:
            if need["pkg"] not in found and any(use["kind"] != "dev" for use in need["dep_kinds"]):
                found.add(need["pkg"])
                waiting.append(need["pkg"])
    return [package for package in metadata["packages"] if package["id"] in found and package["source"]]


def texts(folder: Path) -> Iterator[str]:
    for pattern in PATTERNS:
        for path in sorted(folder.glob(pattern)):
            if path.is_file() and path.name.lower().startswith(STEMS) and path.suffix != ".rs":
                yield path.read_text(encoding="utf-8", errors="replace").strip()


def main() -> None:
    owners: dict[str, list[str]] = defaultdict(list)
    for package in packages():
        title = f"{package['name']} {package['version']} ({package['license'] or 'see the text'})"
        own = dict.fromkeys(texts(Path(package["manifest_path"]).parent))
        for text in own or ["These crates name their licences, and hold no text of them."]:
            owners[text].append(title)
    parts = ("\n".join([*titles, "", text]) for text, titles in owners.items())
    sys.stdout.buffer.write(f"\n\n{'=' * 80}\n\n".join(parts).encode() + b"\n")


if __name__ == "__main__":
    main()
