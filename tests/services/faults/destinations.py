"""Where rows go: how each is named, put out of order, and read without rowcast."""

import contextlib
import ctypes
import os
import sqlite3
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import pyarrow
import pyarrow.fs
import pyarrow.parquet

from . import servers
from .messages import DATABASES, Row
from .proxy import Proxy
from .servers import HOST, Failure, wait_until


class Destination(ABC):
    out: str
    link: Proxy | None = None
    of_files = False

    def variables(self) -> dict[str, str]:
        return {}

    @abstractmethod
    def outage(self, database: str) -> AbstractContextManager[None]:
        """Where it can, it spares the other database, so that a commit half fails."""

    @abstractmethod
    def rows(self, database: str) -> list[Row]: ...

    def all_rows(self) -> list[Row]:
        return [row for database in DATABASES for row in self.rows(database)]


class Sqlite(Destination):
    def __init__(self, _stack: ExitStack, _folder: Path, disk: Path) -> None:
        self.out = str(disk / "store")

    def _open(self, database: str) -> AbstractContextManager[sqlite3.Connection]:
        path = Path(self.out, f"{database}.db")
        return contextlib.closing(sqlite3.connect(path, timeout=servers.PATIENCE))

    @contextlib.contextmanager
    def outage(self, database: str) -> Iterator[None]:
        # Opening would make the file, which is for rowcast to do.
        wait_until(Path(self.out, f"{database}.db").exists, "a database to lock")
        with self._open(database) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def rows(self, database: str) -> list[Row]:
        if not Path(self.out, f"{database}.db").exists():
            return []
        with self._open(database) as connection:
            if not connection.execute("PRAGMA table_info(t)").fetchall():
                return []
            query = "SELECT ?, 0 + strftime('%s', at), n, value, note FROM t"
            return connection.execute(query, [database]).fetchall()


class Postgres(Destination):
    def __init__(self, stack: ExitStack, folder: Path, disk: Path) -> None:
        # Only the tables are on the disk that fills: with no room for its log, it ends.
        self._server = stack.enter_context(servers.postgres(folder, disk / "tables"))
        self.link = stack.enter_context(Proxy(self._server.port))
        self.out = f"postgres://ann@{HOST}:{self.link.port}/plant?sslmode=disable"
        self._await_start()
        self._sql(f"CREATE TABLESPACE small LOCATION '{disk / 'tables'}'", "postgres")
        self._sql("CREATE DATABASE plant TABLESPACE small", "postgres")

    def _await_start(self) -> None:
        probe = ["pg_isready", "-q", "-h", HOST, "-p", str(self._server.port), "-Uann"]
        wait_until(lambda: subprocess.call(probe) == 0, "PostgreSQL", 0.05)

    def _sql(self, statement: str, database: str = "plant") -> list[str]:
        url = f"postgres://ann@{HOST}:{self._server.port}/{database}"
        command = ["psql", "-XAt", "-c", statement, url]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"psql: {done.stderr.strip()}")
        return done.stdout.splitlines()

    @contextlib.contextmanager
    def outage(self, database: str) -> Iterator[None]:
        self._server.stop()
        yield
        self._server.start()
        self._await_start()

    def rows(self, database: str) -> list[Row]:
        if self._sql(f"SELECT to_regclass('{database}.t') IS NULL") == ["t"]:
            return []
        columns = "extract(epoch FROM at)::bigint, n, value, note"
        lines = self._sql(f"SELECT {columns} FROM {database}.t")
        return [
            (database, int(at), int(n), int(value), note)
            for at, n, value, note in (line.split("|") for line in lines)
        ]


class Parquet(Destination):
    of_files = True

    def __init__(self, _stack: ExitStack, _folder: Path, disk: Path) -> None:
        self.out, self._obstacle = str(disk / "lake"), disk / "obstacle"

    @contextlib.contextmanager
    def outage(self, database: str) -> Iterator[None]:
        # Permissions do not stop root, so a plain file takes the folder's place.
        table = Path(self.out, database, "t")
        table.mkdir(parents=True, exist_ok=True)
        self._obstacle.touch()
        _exchange(table, self._obstacle)
        yield
        _exchange(table, self._obstacle)

    def rows(self, database: str) -> list[Row]:
        return _read_parquet(pyarrow.fs.LocalFileSystem(), self.out, database)


class Bucket(Destination):
    of_files = True
    out = "s3://lake/plant"

    def __init__(self, stack: ExitStack, folder: Path, disk: Path) -> None:
        self._server = stack.enter_context(servers.minio(folder, disk / "minio"))
        self.link = stack.enter_context(Proxy(self._server.port))
        self._endpoint = f"http://{HOST}:{self.link.port}"
        self._files = pyarrow.fs.S3FileSystem(
            access_key=servers.S3_USER,
            secret_key=servers.S3_PASSWORD,
            region="us-east-1",
            endpoint_override=f"http://{HOST}:{self._server.port}",
            allow_bucket_creation=True,
        )
        wait_until(self._has_bucket, "MinIO", 0.05)

    def _has_bucket(self) -> bool:
        with contextlib.suppress(OSError):
            self._files.create_dir("lake")
            return True
        return False

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ACCESS_KEY_ID": servers.S3_USER,
            "AWS_SECRET_ACCESS_KEY": servers.S3_PASSWORD,
        }

    @contextlib.contextmanager
    def outage(self, database: str) -> Iterator[None]:
        self._server.stop()
        yield
        self._server.start()
        wait_until(self._has_bucket, "MinIO", 0.05)

    def rows(self, database: str) -> list[Row]:
        return _read_parquet(self._files, "lake/plant", database)


def _exchange(one: Path, other: Path) -> None:
    """In one step, or rowcast could make the folder anew in between."""
    at_cwd, exchange = -100, 2
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(at_cwd, bytes(one), at_cwd, bytes(other), exchange):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(one))


def _read_parquet(files: pyarrow.fs.FileSystem, root: str, database: str) -> list[Row]:
    below = pyarrow.fs.FileSelector(
        f"{root}/{database}/t", allow_not_found=True, recursive=True
    )
    rows: list[Row] = []
    for entry in files.get_file_info(below):
        if entry.is_file and not entry.base_name.startswith(("_rowcast", ".")):
            with files.open_input_stream(entry.path) as stream:
                content = pyarrow.BufferReader(stream.read())
            table = pyarrow.parquet.ParquetFile(content).read(use_threads=False)
            micros = table["at"].cast(pyarrow.int64()).to_pylist()
            others = (table[name].to_pylist() for name in ("n", "value", "note"))
            rows += [
                (database, at // 1_000_000, n, value, note)
                for at, n, value, note in zip(micros, *others, strict=True)
            ]
    return rows


DESTINATIONS: dict[str, Callable[[ExitStack, Path, Path], Destination]] = {
    "sqlite": Sqlite,
    "postgres": Postgres,
    "parquet": Parquet,
    "bucket": Bucket,
}
