"""The program under test, and what every check is given."""

import json
import random
import subprocess
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..faults.rowcast import Rowcast
from ..faults.servers import PATIENCE, Failure
from .stores import Row, Store

Json = dict[str, Any]


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def mapping(schema: Json, **more: object) -> Json:
    return {"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": schema, **more}}


class Writer(Rowcast):
    """Runs one policy into one store."""

    def __init__(self, binary: Path, folder: Path, store: Store, policy: Json) -> None:
        super().__init__(binary, folder, folder, store)
        (folder / "policy.json").write_text(compact(policy))

    def finish(self) -> None:
        status = self.wait()
        require(status in (0, 1), f"run ended with {status}: {self.last_error}")

    def load(self, *arguments: str) -> None:
        self.start("run", *arguments)
        self.finish()


@dataclass
class Job:
    binary: Path
    folder: Path
    chance: random.Random
    # 1 for the quick form.
    scale: int
    stack: ExitStack

    def place(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name

    def file(self, name: str, messages: Iterable[Row]) -> str:
        path = self.folder / f"{name}.jsonl"
        path.write_text("".join(f"{compact(message)}\n" for message in messages))
        return str(path)

    def writer(self, name: str, store: Store, policy: Json) -> Writer:
        folder = self.place(f"{name}-writer")
        return self.stack.enter_context(Writer(self.binary, folder, store, policy))

    def map(self, policy: object, lines: list[str]) -> tuple[list[Json], list[Json]]:
        """Gives the lines of output, and the diagnostics."""
        (self.folder / "policy.json").write_text(compact(policy))
        (self.folder / "messages.jsonl").write_text("\n".join(lines) + "\n")
        flags = ["--diagnostics=json", "--var=limit=12"]
        done = subprocess.run(
            [self.binary, "map", "policy.json", "messages.jsonl", *flags],
            cwd=self.folder,
            env={"HOME": str(self.folder)},
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        said = done.stderr.decode()
        require(done.returncode in (0, 1), f"map gave {done.returncode}: {said[:900]}")
        return (
            [json.loads(line) for line in done.stdout.splitlines()],
            [json.loads(line) for line in done.stderr.splitlines()],
        )
