"""A disk that can be filled. It holds the destination's data and rowcast's state."""

import contextlib
import errno
import os
import resource
import shutil
import subprocess
from pathlib import Path
from typing import Self


class Disk:
    """A tmpfs, or where none may be mounted, a folder and a limit on file sizes."""

    def __init__(self, path: Path) -> None:
        self.path, self._ballast = path, path / "ballast"

    def __enter__(self) -> Self:
        self.path.mkdir()
        mount = ["mount", "-ttmpfs", "-osize=256m,mode=755", "tmpfs", str(self.path)]
        done = subprocess.run(mount, capture_output=True, check=False)
        self.mounted = done.returncode == 0
        self.kind = "tmpfs" if self.mounted else "RLIMIT_FSIZE"
        return self

    def __exit__(self, *_: object) -> None:
        if self.mounted:
            # What a failed cell left is its evidence.
            self._ballast.unlink(missing_ok=True)
            copy = shutil.copytree(self.path, self.path.with_suffix(".copy"))
            subprocess.run(["umount", "--lazy", self.path], check=True)
            copy.replace(self.path)

    def fill(self, writer: int | None) -> None:
        """Takes all the room there is. Call it again to take what was freed since."""
        if not self.mounted:
            _limit(writer, 0)
            return
        with self._ballast.open("ab") as ballast:
            free = os.statvfs(self.path)
            try:
                if room := free.f_bavail * free.f_frsize:
                    os.posix_fallocate(ballast.fileno(), ballast.tell(), room)
            except OSError as error:
                # Another writer took some meanwhile.
                if error.errno != errno.ENOSPC:
                    raise

    def free(self, writer: int | None) -> None:
        if self.mounted:
            self._ballast.unlink()
        else:
            _limit(writer, resource.getrlimit(resource.RLIMIT_FSIZE)[0])


def _limit(pid: int | None, size: int) -> None:
    if pid:
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, hard))
