"""The input, and what it must give. Nothing here asks rowcast."""

import json
import random
import re
from collections import Counter
from typing import NamedTuple

DATABASES = ("a", "b")
SCHEMA = {
    "at": {"type": "timestamp"},
    "n": {"type": "int"},
    "value": {"type": "int"},
    "note": {"type": "varchar"},
}
POLICY = {"mapping": {"id": "f", "dbms": "bring [d]", "table": "t", "schema": SCHEMA}}
# The least distance between equal messages that are not neighbours.
FAR = 1000
NUMBER = re.compile(rb'"n":(\d+),')

# The database, then the columns. The timestamp is in seconds.
Row = tuple[str, int, int, int, str]


class Message(NamedTuple):
    n: int
    payload: bytes
    row: Row | None


class Contents(NamedTuple):
    rows: Counter[Row]
    rejects: Counter[bytes]


def make(count: int, chance: random.Random, equal_neighbours: bool) -> list[Message]:
    messages: list[Message] = []
    copied: set[int] = set()
    while (n := len(messages)) < count:
        if n >= FAR and chance.random() < 0.02:
            # One far copy at most, or two copies could be near each other.
            earlier = messages[chance.randrange(n - FAR + 1)]
            if earlier.n not in copied:
                copied.add(earlier.n)
                messages.append(earlier)
        elif equal_neighbours and chance.random() < 0.01:
            messages += [_fresh(n, chance)] * chance.randint(2, 12)
        else:
            messages.append(_fresh(n, chance))
    return messages[:count]


def _fresh(n: int, chance: random.Random) -> Message:
    d, at, value = chance.choice(DATABASES), 1_773_129_600 + n, chance.randrange(1000)
    note, good = f"pump-{n % 50}", chance.random() >= 1 / 500
    fields = {"d": d, "at": at, "n": n, "value": value if good else "x", "note": note}
    payload = json.dumps(fields, separators=(",", ":")).encode()
    return Message(n, payload, (d, at, n, value, note) if good else None)


def expected(messages: list[Message]) -> Contents:
    return Contents(
        Counter(message.row for message in messages if message.row),
        Counter(message.payload for message in messages if not message.row),
    )
