"""A pytest plugin with the places where a lake table can be: `local`, `s3` (MinIO), `azure` (Azurite) and `gcs`.

Each test gets a bucket of its own. Everything listens on loopback, and every client has an endpoint and dummy keys.
"""

import base64
import http.client
import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from pyarrow import fs

from broker import free_port
from product import Server, eventually
from store_fronts import Front, Gcs, Proxy

# Else Amazon's SDK, in pyarrow, asks a metadata address for its region.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

REPOSITORY = Path(__file__).parents[2]
AZURE_ACCOUNT = "dummy"
GCS_ACCOUNT = {"private_key": "dummy-gcs-secret", "private_key_id": "", "client_email": "", "disable_oauth": True}
SECRETS = {
    "S3_KEY": "dummy-s3-key",
    "S3_SECRET": "dummy-s3-secret",
    "AZURE_SECRET": base64.b64encode(b"dummy-azure-secret").decode(),
    "GCS_SECRET": json.dumps(GCS_ACCOUNT),
}


class Service:
    """A store's process. It starts at once, and again on the same port and folder after `stop`."""

    HEALTH = "/"

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.start()

    def command(self) -> tuple[list[str], dict[str, str]]:
        raise NotImplementedError

    def start(self) -> None:
        line, variables = self.command()
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                line,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder)} | variables,
            )
        try:
            eventually(self._answers)
        except BaseException:
            self.stop()
            raise

    def _answers(self) -> bool:
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", self.HEALTH)
                return connection.getresponse().status < 500
        except OSError:
            return False

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Minio(Service):
    HEALTH = "/minio/health/cluster"

    def command(self) -> tuple[list[str], dict[str, str]]:
        installed = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/minio/bin"
        program = shutil.which("minio") or shutil.which("minio", path=installed)
        assert program, "MinIO is missing: run tests/run --install"
        variables = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
        variables |= {"MINIO_ROOT_USER": SECRETS["S3_KEY"], "MINIO_ROOT_PASSWORD": SECRETS["S3_SECRET"]}
        return [program, "server", "data", "--address", f"127.0.0.1:{self.port}", "--quiet"], variables


class Azurite(Service):
    def command(self) -> tuple[list[str], dict[str, str]]:
        program = REPOSITORY / "node_modules/.bin/azurite-blob"
        assert program.exists(), "Azurite is missing: run tests/run --install"
        flags = f"--blobHost 127.0.0.1 --blobPort {self.port} --inMemoryPersistence"
        flags += " --disableTelemetry --skipApiVersionCheck --silent"
        return [str(program), *flags.split()], {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{SECRETS['AZURE_SECRET']}"}


class Store:
    """A bucket, or a folder that stands for one. `connection` is the SQL that a table in it needs first."""

    connection = clause = ""

    def __init__(self, root: str, folder: Path) -> None:
        self.root, self.folder = root, folder
        folder.mkdir(parents=True)

    def uri(self, key: str) -> str:
        return f"{self.root}/{key}"

    def put(self, key: str, data: bytes | str) -> None:
        """The object appears whole."""
        path, draft = self.folder / key, self.folder.with_name(uuid.uuid4().hex)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data.encode() if isinstance(data, str) else data)
        draft.replace(path)

    def put_all(self, objects: Mapping[str, bytes | str]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.put, objects, objects.values()))

    def delete(self, key: str) -> None:
        (self.folder / key).unlink()

    def table(
        self, name: str, format: str, keys: str | list[str], *options: str, columns: str = "", partitions: str = ""
    ) -> str:
        """The statement that creates a table. `partitions` is its whole clause."""
        uris = ", ".join(f"'{self.uri(key)}'" for key in ([keys] if isinstance(keys, str) else keys))
        listed = ", ".join([f"format = '{format}'", f"uris = [{uris}]", *options])
        return (
            f"CREATE EXTERNAL TABLE {name} {columns and f'({columns})'} {self.clause} {partitions} OPTIONS ({listed});"
        )


class Cloud(Store):
    """Viewmill reaches it through `front`. The test's own writes go round that."""

    def __init__(self, kind: str, scheme: str, front: Front, folder: Path, settings: str) -> None:
        super().__init__(f"{scheme}://{folder.name}", folder)
        self.front, self.bucket, self.clause = front, folder.name, f"WITH CONNECTION {kind}_lake"
        self.connection = f"CREATE OR REPLACE CONNECTION {kind}_lake WITH (type = '{kind}', {settings});"

    def forget(self) -> None:
        self.front.requests.clear()

    def lists(self) -> int:
        return sum(request.is_list for request in self.front.requests)

    def read(self) -> set[str]:
        """The keys that were asked for with GET."""
        gets = [request for request in self.front.requests if request.method == "GET" and not request.is_list]
        return {request.path.partition(f"/{self.bucket}/")[2] for request in gets}


class Served(Cloud):
    """A bucket in a real server, written by pyarrow."""

    def __init__(self, client: fs.FileSystem, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client = client
        client.create_dir(self.bucket)

    def put(self, key: str, data: bytes | str) -> None:
        with self._client.open_output_stream(f"{self.bucket}/{key}", compression=None) as out:
            out.write(data.encode() if isinstance(data, str) else data)

    def delete(self, key: str) -> None:
        self._client.delete_file(f"{self.bucket}/{key}")


def new_bucket(tmp_path: Path) -> Path:
    return tmp_path / "buckets" / f"b{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    """A test that stops it must start it again."""
    started = Minio(tmp_path_factory.mktemp("minio"))
    yield started
    started.stop()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azurite]:
    started = Azurite(tmp_path_factory.mktemp("azurite"))
    yield started
    started.stop()


@pytest.fixture
def local(tmp_path: Path) -> Store:
    return Store(str(tmp_path / "lake"), tmp_path / "lake")


@pytest.fixture
def s3(minio: Minio, tmp_path: Path) -> Iterator[Cloud]:
    client = fs.S3FileSystem(
        endpoint_override=f"http://127.0.0.1:{minio.port}",
        region="us-east-1",
        access_key=SECRETS["S3_KEY"],
        secret_key=SECRETS["S3_SECRET"],
        allow_bucket_creation=True,
        allow_delayed_open=True,
    )
    with closing(Proxy(minio.port)) as front:
        settings = f"endpoint = '{front.url}', allow_http = true, region = 'us-east-1', "
        settings += "access_key_id = env('S3_KEY'), secret_access_key = env('S3_SECRET')"
        yield Served(client, "s3", "s3", front, new_bucket(tmp_path), settings)


@pytest.fixture
def azure(azurite: Azurite, tmp_path: Path) -> Iterator[Cloud]:
    address = f"127.0.0.1:{azurite.port}"
    client = fs.AzureFileSystem(
        AZURE_ACCOUNT,
        account_key=SECRETS["AZURE_SECRET"],
        blob_storage_authority=address,
        blob_storage_scheme="http",
        dfs_storage_authority=address,
        dfs_storage_scheme="http",
    )
    with closing(Proxy(azurite.port)) as front:
        settings = f"endpoint = '{front.url}/{AZURE_ACCOUNT}', allow_http = true, "
        settings += f"account_name = '{AZURE_ACCOUNT}', access_key = env('AZURE_SECRET')"
        yield Served(client, "azure", "az", front, new_bucket(tmp_path), settings)


@pytest.fixture
def gcs(tmp_path: Path) -> Iterator[Cloud]:
    folder = new_bucket(tmp_path)
    with closing(Gcs(folder.parent)) as front:
        settings = f"base_url = '{front.url}', allow_http = true, service_account_key = env('GCS_SECRET')"
        yield Cloud("gcs", "gs", front, folder, settings)


@pytest.fixture
def store(request: pytest.FixtureRequest) -> Store:
    """The one that an indirect parameter names."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def secrets() -> dict[str, str]:
    """The variables that the connections read."""
    return dict(SECRETS)


@pytest.fixture
def lake(serve: Callable[..., Server], secrets: dict[str, str]) -> Callable[..., Server]:
    """As `serve`, with the stores' keys in the environment."""

    def start(script: str | None = None, *flags: str, env: dict[str, str] | None = None) -> Server:
        return serve(script, *flags, env=secrets | (env or {}))

    return start
