"""The archive and the wheel that scripts/release makes of a ready binary, installed and run as the README says."""

import hashlib
import importlib.metadata
import json
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from packaging.metadata import Metadata
from packaging.utils import parse_wheel_filename

from product import binary, environment

REPOSITORY = Path(__file__).parents[2]
VERSION = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def readme_commands(tool: str) -> tuple[str, str]:
    """The README's command that installs with `tool`, and the one beside it that runs the flights example."""
    (commands,) = re.findall(rf"^\| `({tool} .+?)`.*? \| `(.+?)`", (REPOSITORY / "README.md").read_text(), re.MULTILINE)
    return commands


def shell(line: str, cwd: Path, env: dict[str, str]) -> str:
    done = subprocess.run(["sh", "-ec", line], cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder that the script has filled."""
    target = tmp_path_factory.mktemp("release")
    (target / "ready").symlink_to(binary())
    env = environment({"CARGO_TARGET_DIR": str(target), "RELEASE_VENV": sys.prefix, "PIP_NO_INDEX": "1"})
    line = [REPOSITORY / "scripts/release", "ready"]
    done = subprocess.run(line, cwd=target, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    dist = target / "dist"
    assert done.stdout == f"{only(dist, f'viewmill-{VERSION}-*.tar.gz')}\n"
    assert done.stderr.endswith(f"{only(dist, '*.whl')}\n")
    return dist


def assert_stripped(path: Path) -> None:
    with path.open("rb") as file:
        sections = [section.name for section in ELFFile(file).iter_sections()]
    assert ".text" in sections and ".symtab" not in sections and ".debug_info" not in sections


def assert_holds_the_documents(folder: Path) -> None:
    for name in ["LICENSE", "README.md", "docs/tutorial.md", "docs/dashboard.png"]:
        assert (folder / name).is_file(), name
    assert "`nycflights13` data set (CC0)" in (folder / "examples/flights/README.md").read_text()
    licences = (folder / "THIRD-PARTY-LICENSES").read_text()
    assert all(words in licences for words in ["\ntimely ", "Apache Arrow", "librdkafka", "openssl-src"])
    completions = [path.read_text() for path in folder.glob("completions/*")]
    assert len(completions) == 5 and all("data-dir" in text for text in completions)


def assert_prints_duckdbs_answers(printed: str) -> None:
    """The example prints the five busiest carriers, before and after its retractions."""
    expected = []
    for stage in ["before", "after"]:
        lines = (REPOSITORY / f"examples/flights/expected/{stage}.jsonl").read_text().splitlines()
        for row in sorted(map(json.loads, lines), key=lambda row: -row["flights"])[:5]:
            worst = ", ".join("({delay}, {flight}, {day})".format(**flight) for flight in row["worst"])
            expected.append([row["carrier"], str(row["flights"]), f"{round(row['average_delay'], 2):g}", f"[{worst}]"])
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line.startswith("|")]
    assert [row for row in rows if row[0] != "carrier"] == expected


@pytest.mark.parametrize("pattern", ["*.tar.gz", "*.whl"])
def test_each_file_has_its_checksum(dist: Path, pattern: str) -> None:
    path = only(dist, pattern)
    assert Path(f"{path}.sha256").read_text().split() == [sha256(path), path.name]


def test_the_archive_runs_the_flights_example(dist: Path, tmp_path: Path) -> None:
    archive = only(dist, "*.tar.gz")
    (tmp_path / archive.name).symlink_to(archive)
    assert_prints_duckdbs_answers(shell("\n".join(readme_commands("tar")), tmp_path, environment()))

    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    assert (folder / "viewmill").stat().st_mode & 0o777 == 0o755
    assert_stripped(folder / "viewmill")
    assert_holds_the_documents(folder)


def test_the_wheel_installs_the_binary_itself_and_runs_the_flights_example(dist: Path, tmp_path: Path) -> None:
    wheel = only(dist, "*.whl")
    (tmp_path / wheel.name).symlink_to(wheel)
    prefix = tmp_path / "a venv"
    venv.create(prefix, with_pip=True, symlinks=True)
    env = environment({"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"})

    def activated(line: str) -> str:
        return shell(f". './a venv/bin/activate'\n{line}", tmp_path, env)

    install, run = readme_commands("pip")
    activated(install)
    executable = prefix / "bin/viewmill"
    assert activated("command -v viewmill") == f"{executable}\n"
    assert_stripped(executable)
    assert_prints_duckdbs_answers(activated(run))
    assert_holds_the_documents(prefix / "share/viewmill")

    installed = importlib.metadata.Distribution.at(only(prefix, "lib/*/site-packages/viewmill-*.dist-info"))
    metadata = Metadata.from_email(installed.read_text("METADATA"), validate=True)
    assert (metadata.name, str(metadata.version), metadata.license_expression) == ("viewmill", VERSION, "Apache-2.0")
    assert installed.read_text("licenses/LICENSE") == (REPOSITORY / "LICENSE").read_text()

    activated("pip uninstall --yes viewmill")
    assert not executable.exists() and not (prefix / "share/viewmill").exists()


def test_the_wheels_tag_covers_the_glibc_that_the_binary_needs(dist: Path) -> None:
    versions = subprocess.check_output(["readelf", "--version-info", binary()], text=True)
    needed = max(int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", versions))
    (tag,) = parse_wheel_filename(only(dist, "*.whl").name)[3]
    promised = re.fullmatch(r"py3-none-manylinux_2_(\d+)_\w+", str(tag))
    # Not every glibc has a manylinux policy, so the tag may be a later one.
    assert promised and int(promised[1]) >= needed
