"""A certificate authority of a test's own."""

import subprocess
from pathlib import Path

NEW = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"


class Authority:
    """Its files are in `folder`, and its own certificate is `pem`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.pem = folder, folder / "ca.pem"
        self._make("-subj /CN=authority -keyout ca.key -out ca.pem")

    def issue(self, name: str) -> tuple[Path, Path]:
        """The PEM files of a certificate and its key, for a client of that name or a server at 127.0.0.1."""
        leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        self._make(f"-subj /CN={name} -keyout {name}.key -out {name}.pem -CA ca.pem -CAkey ca.key {leaf}")
        return self.folder / f"{name}.pem", self.folder / f"{name}.key"

    def _make(self, arguments: str) -> None:
        subprocess.run(f"{NEW} {arguments}".split(), cwd=self.folder, check=True, capture_output=True)
