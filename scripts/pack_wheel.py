"""Packs the folder that scripts/release has staged as a Python wheel, and prints the wheel's path.

Usage: pack_wheel.py FOLDER VERSION DESTINATION

The wheel has no Python in it. An installer copies the binary to its environment's `bin`, and the other files to
`share/viewmill`. Shared libraries are never bundled: a binary that needs one beyond manylinux's gets a plain
`linux` tag.
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED

from packaging.version import Version
from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

REPOSITORY = Path(__file__).resolve().parents[1]


def metadata(folder: Path, version: Version) -> str:
    manifest = tomllib.loads((REPOSITORY / "Cargo.toml").read_text(encoding="utf-8"))
    fields = [
        "Metadata-Version: 2.4",
        "Name: viewmill",
        f"Version: {version}",
        f"Summary: {manifest['package']['description']}",
        f"License-Expression: {manifest['workspace']['package']['license']}",
        "License-File: LICENSE",
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Programming Language :: Rust",
        "Classifier: Programming Language :: SQL",
        "Classifier: Topic :: Database :: Database Engines/Servers",
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", (folder / "README.md").read_text(encoding="utf-8")])


def write_wheel(folder: Path, version: Version, platform: str, destination: Path, compression: int) -> Path:
    """`WheelFile` adds the RECORD of hashes when it closes."""
    name = f"viewmill-{version}"
    tag = f"py3-none-{platform}"
    path = destination / f"{name}-{tag}.whl"
    with WheelFile(path, "w", compression) as wheel:
        for file in sorted(each for each in folder.rglob("*") if each.is_file()):
            if file == folder / "viewmill":
                wheel.write(file, f"{name}.data/scripts/viewmill")
            else:
                wheel.write(file, f"{name}.data/data/share/viewmill/{file.relative_to(folder)}")
        wheel.write(folder / "LICENSE", f"{name}.dist-info/licenses/LICENSE")
        wheel.writestr(f"{name}.dist-info/METADATA", metadata(folder, version))
        wheel.writestr(
            f"{name}.dist-info/WHEEL",
            f"Wheel-Version: 1.0\nGenerator: viewmill ({version})\nRoot-Is-Purelib: false\nTag: {tag}\n",
        )
    return path


def audited_platform(folder: Path, version: Version) -> str:
    """The widest platform tag that the binary's libraries and their symbol versions allow."""
    native = sysconfig.get_platform().replace("-", "_")
    with tempfile.TemporaryDirectory() as scratch:
        # auditwheel reads only wheels. This draft is not compressed, which is the slow part of packing.
        draft = write_wheel(folder, version, native, Path(scratch), ZIP_STORED)
        report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", draft])
    return str(json.loads(report)["overall_tag"])


def main(folder: Path, version: Version, destination: Path) -> None:
    print(write_wheel(folder, version, audited_platform(folder, version), destination, ZIP_DEFLATED))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Version(sys.argv[2]), Path(sys.argv[3]))
