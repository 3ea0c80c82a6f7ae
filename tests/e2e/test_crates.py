"""The crates depend on each other in the order of the table in docs/architecture.md."""

import re
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def manifest(folder):
    """`src/` belongs to the package at the root."""
    return tomllib.loads((REPOSITORY / ("." if folder == "src" else folder) / "Cargo.toml").read_text())


def documented_folders():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    section = page.split("\n## Crates\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `([\w-]+)/` \|", section, re.MULTILINE)


def dependencies(package):
    """Those for tests and build scripts too, on any platform."""
    tables = [package, *package.get("target", {}).values()]
    kinds = ("dependencies", "dev-dependencies", "build-dependencies")
    return {name for table in tables for kind in kinds for name in table.get(kind, {})}


def test_the_table_has_each_crate_once():
    assert sorted(documented_folders()) == sorted(["src", *manifest("src")["workspace"]["members"]])


def test_each_crate_depends_only_on_those_in_earlier_rows():
    earlier = set()
    for folder in documented_folders():
        package = manifest(folder)
        ours = {name for name in dependencies(package) if name.startswith("viewmill")}
        assert ours <= earlier, f"{folder}/ depends on {sorted(ours - earlier)}, which no earlier row has"
        earlier.add(package["package"]["name"])
    assert "viewmill-engine" in earlier
