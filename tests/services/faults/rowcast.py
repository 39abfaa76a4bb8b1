"""The program under test."""

import json
import os
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from typing import IO, Self

from .destinations import Destination
from .messages import POLICY
from .servers import PATIENCE, Failure


class Rowcast:
    """One process at a time, all with one log, which also has the faults."""

    def __init__(
        self, binary: Path, folder: Path, disk: Path, destination: Destination
    ) -> None:
        self._binary, self._folder, self._out = binary, folder, destination.out
        self._variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "XDG_DATA_HOME": str(disk / "state"),
            **destination.variables(),
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._began = time.monotonic()
        self.ready = threading.Event()
        self.last_error = ""
        (folder / "policy.json").write_text(json.dumps(POLICY))

    def __enter__(self) -> Self:
        self._log = (self._folder / "rowcast.log").open("ab", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    def note(self, text: str) -> None:
        self._log.write(f"{time.monotonic() - self._began:7.3f} {text}\n".encode())

    def start(self, verb: str, *flags: str) -> None:
        command = [str(self._binary), verb, "policy.json", *flags, "--out", self._out]
        self.note(f"== {' '.join(command)}")
        self.ready.clear()
        self.last_error = ""
        # A pipe, and SIGXFSZ left ignored, make a limit on file sizes like a full disk.
        self._process = subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            restore_signals=False,
        )
        self._copier = threading.Thread(target=self._copy, args=[self._process.stdout])
        self._copier.start()

    def _copy(self, output: IO[bytes]) -> None:
        with output:
            for raw in output:
                self.note(line := raw.decode(errors="replace").rstrip())
                if line.startswith("ready"):
                    self.ready.set()
                elif line.startswith("error"):
                    self.last_error = line

    @property
    def pid(self) -> int | None:
        """None once it has ended."""
        live = self._process and self._process.poll() is None
        return self._process.pid if self._process and live else None

    def wait(self) -> int:
        assert self._process
        try:
            status = self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failure(f"waited {PATIENCE} s for rowcast to end") from None
        self._copier.join()
        return status

    def kill(self) -> int | None:
        if not self._process:
            return None
        self._process.kill()
        return self.wait()

    def terminate(self) -> int:
        assert self._process
        self.note("== SIGTERM")
        self._process.terminate()
        return self.wait()

    def rejects(self) -> Counter[bytes]:
        done = subprocess.run(
            [self._binary, "rejects", "list", "--format=jsonl", "--out", self._out],
            cwd=self._folder,
            env=self._variables,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        if done.returncode:
            raise Failure(f"rejects list: {done.stderr.decode().strip()}")
        lines = done.stdout.splitlines()
        return Counter(json.loads(line)["payload"].encode() for line in lines)
