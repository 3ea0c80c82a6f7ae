"""A pytest plugin with the places where a lake table can be: `local`, `s3`, `azure` (Azurite) and `gcs`.

The S3 server is MinIO, or moto where that is missing. Each test gets a bucket of its own. Everything listens on
loopback, and every client has an endpoint and dummy keys.
"""

import base64
import http.client
import json
import os
import shutil
import signal
import subprocess
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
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
INSTALLED = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp"
AZURE_ACCOUNT = "dummy"
GCS_ACCOUNT = {"private_key": "dummy-gcs-secret", "private_key_id": "", "client_email": "", "disable_oauth": True}
SECRETS = {
    "S3_KEY": "dummy-s3-key",
    "S3_SECRET": "dummy-s3-secret",
    "AZURE_SECRET": base64.b64encode(b"dummy-azure-secret").decode(),
    "GCS_SECRET": json.dumps(GCS_ACCOUNT),
}


class Service:
    """A store's process. It starts at once, and again on the same port and folder after `stop`. `close` ends it."""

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
            self.close()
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
        self.close()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Minio(Service):
    HEALTH = "/minio/health/cluster"

    @staticmethod
    def program() -> str | None:
        return shutil.which("minio") or shutil.which("minio", path=INSTALLED / "minio/bin")

    def command(self) -> tuple[list[str], dict[str, str]]:
        program = self.program()
        assert program, "MinIO is missing: run tests/run --install"
        variables = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
        variables |= {"MINIO_ROOT_USER": SECRETS["S3_KEY"], "MINIO_ROOT_PASSWORD": SECRETS["S3_SECRET"]}
        return [program, "server", "data", "--address", f"127.0.0.1:{self.port}", "--quiet"], variables


class Moto(Service):
    """It checks each request's signature, as MinIO does. Its objects are in memory, so `stop` only closes its port."""

    PROGRAM = """
import json, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from threading import Thread
from werkzeug.serving import make_server

iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
iam.create_user("us-east-1", "tests")
policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
iam.put_user_policy("tests", "s3", json.dumps(policy))
key = iam.create_access_key("tests")
key.access_key_id, key.secret_access_key = os.environ["S3_KEY"], os.environ["S3_SECRET"]

application = DomainDispatcherApplication(create_backend_app)
while True:
    with make_server("127.0.0.1", int(sys.argv[1]), application, threaded=True) as server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        signal.sigwait([signal.SIGUSR1])
        server.shutdown()
    signal.sigwait([signal.SIGUSR1])
"""
    HEALTH = "/moto-api/"
    _is_stopped = False

    def command(self) -> tuple[list[str], dict[str, str]]:
        python = INSTALLED / "moto/bin/python"
        assert python.exists(), "neither MinIO nor moto is there: run tests/run --install"
        variables = {name: SECRETS[name] for name in ("S3_KEY", "S3_SECRET")}
        variables |= {"INITIAL_NO_AUTH_ACTION_COUNT": "0", "AWS_EC2_METADATA_DISABLED": "true"}
        return [str(python), "-c", self.PROGRAM, str(self.port)], variables

    def start(self) -> None:
        if self._is_stopped:
            self._switch()
        else:
            super().start()

    def stop(self) -> None:
        if not self._is_stopped:
            self._switch()

    def _switch(self) -> None:
        self._is_stopped = not self._is_stopped
        self.process.send_signal(signal.SIGUSR1)
        eventually(self._answers, not self._is_stopped)


def start_s3_server(folder: Path) -> Service:
    return Minio(folder) if Minio.program() else Moto(folder)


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


@contextmanager
def s3_bucket(server: Service, scratch: Path) -> Iterator[Cloud]:
    client = fs.S3FileSystem(
        endpoint_override=f"http://127.0.0.1:{server.port}",
        region="us-east-1",
        access_key=SECRETS["S3_KEY"],
        secret_key=SECRETS["S3_SECRET"],
        allow_bucket_creation=True,
        allow_delayed_open=True,
    )
    with closing(Proxy(server.port)) as front:
        settings = f"endpoint = '{front.url}', allow_http = true, region = 'us-east-1', "
        settings += "access_key_id = env('S3_KEY'), secret_access_key = env('S3_SECRET')"
        yield Served(client, "s3", "s3", front, new_bucket(scratch), settings)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Service]:
    """A test that stops it must start it again."""
    with closing(start_s3_server(tmp_path_factory.mktemp("s3"))) as started:
        yield started


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azurite]:
    started = Azurite(tmp_path_factory.mktemp("azurite"))
    yield started
    started.stop()


@pytest.fixture
def local(tmp_path: Path) -> Store:
    return Store(str(tmp_path / "lake"), tmp_path / "lake")


@pytest.fixture
def s3(s3_server: Service, tmp_path: Path) -> Iterator[Cloud]:
    with s3_bucket(s3_server, tmp_path) as bucket:
        yield bucket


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
