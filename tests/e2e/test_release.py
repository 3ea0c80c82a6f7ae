"""scripts/release, given a ready binary."""

import hashlib
import shlex
import subprocess
import tarfile
import tomllib
from pathlib import Path

from product import binary, environment

REPOSITORY = Path(__file__).parents[2]


def test_the_archive_holds_the_binary_the_manual_and_completions(tmp_path):
    # The debug build itself would take long to compress.
    small = tmp_path / "small"
    small.write_text(f'#!/bin/sh\nexec {shlex.quote(binary())} "$@"\n')
    small.chmod(0o755)
    env = environment({"CARGO_TARGET_DIR": str(tmp_path)})
    printed = subprocess.check_output([REPOSITORY / "scripts/release", "small"], cwd=tmp_path, env=env, text=True)
    archive = Path(printed.strip())

    version = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert archive.name.startswith(f"viewmill-{version}-")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [digest, archive.name]
    with tarfile.open(archive) as packed:
        top = archive.name.removesuffix(".tar.gz")
        files = {each.name.removeprefix(f"{top}/"): packed.extractfile(each).read() for each in packed if each.isfile()}
        assert packed.getmember(f"{top}/viewmill").mode == 0o755
    assert files["viewmill"] == small.read_bytes()
    assert {"LICENSE", "README.md", "docs/tutorial.md", "docs/dashboard.png"} <= files.keys()
    completions = [text for name, text in files.items() if name.startswith("completions/")]
    assert len(completions) == 5 and all(b"data-dir" in text for text in completions)
