"""The command line and the scratch folder of a suite whose checks have names such as `a:b`."""

import argparse
import signal
import tempfile
from collections.abc import Collection
from pathlib import Path


def parse(
    suite: str, description: str, checks: Collection[str], quick: str
) -> tuple[argparse.Namespace, list[str]]:
    """Gives the arguments, and the names of the checks that they choose."""
    parts = sorted({part for name in checks for part in name.split(":")})
    parser = argparse.ArgumentParser(
        f"tests/services/{suite}/run", description=description
    )
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--quick", action="store_true", help=quick)
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        choices=[*checks, *parts],
        metavar="NAME",
        help=f"a check, or a part of its name, of: {', '.join(parts)}",
    )
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    only = set(arguments.only or checks)
    return arguments, [name for name in checks if only & {name, *name.split(":")}]


def begin(suite: str) -> Path:
    """Makes the folder of a run."""
    # So that servers are stopped and disks unmounted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix=f"rowcast-{suite}-"))
    # PostgreSQL may run as another user.
    root.chmod(0o755)
    return root
