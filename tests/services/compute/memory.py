"""`previous`, `increase`, `rate` and `on_change` through `map`, against the model."""

from itertools import zip_longest

from ..faults.servers import Failure
from . import models
from .program import Job, Json, compact, require
from .stores import Row, plain

COMMON = ("NULL", "late", "ahead", "skipped", "rejected")
OF_INCREASE = ("reset", "wrap", "jitter", "undone fall", "no time")
OF_ON_CHANGE = ("temp", "tick", "on", "heartbeat", "unchanged", "on the deadband")


def difference(wanted: list[Row], got: list[Row]) -> str | None:
    """Describes the first row that differs."""
    for one, other in zip_longest(wanted, got):
        if one != other:
            return f"wanted {compact(one)}\ngot    {compact(other)}"
    return None


def mapped(job: Job, policy: Json, messages: list[Row]) -> str | None:
    lines, _ = job.map(policy, [compact(message) for message in messages])
    got = [plain(line["row"]) for line in lines]
    return difference(models.Model(policy).rows(messages), got)


def smallest(job: Job, policy: Json, messages: list[Row]) -> str:
    size = len(messages)
    while size := size // 2 if size < 4 else size * 2 // 3:
        for start in reversed(range(0, len(messages), size)):
            fewer = messages[:start] + messages[start + size :]
            if fewer and mapped(job, policy, fewer):
                messages = fewer
    lines = [compact(each) for each in (policy, *messages)]
    return "\n".join([*lines, str(mapped(job, policy, messages))])


def check(job: Job, policy: Json) -> str:
    model, rows = models.Model(policy), 0
    # Sparse input meets heartbeats, and dense input meets equal times.
    for count in (1000, 3000, 10_000) * job.scale:
        messages = models.readings(job.chance, count)
        if mapped(job, policy, messages):
            raise Failure(smallest(job, policy, messages))
        rows += len(model.rows(messages))
    for met in COMMON + (OF_INCREASE if policy is models.INCREASE else OF_ON_CHANGE):
        require(model.seen[met], f"the input had no case of `{met}`")
    return f"{rows} rows; " + ", ".join(f"{n} {met}" for met, n in model.seen.items())
