"""Policies with memory, and the rows that they must give. Nothing here asks rowcast."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

from .program import Json, mapping
from .stores import Row

# Two days before clocks go forward in Europe.
START, DAY, DAYS = 1_711_670_400, 86_400, 4
# A wrong clock, in the year 2255.
AHEAD = 9_000_000_000
WRAP, HEARTBEAT = 65_536, 900
DEVICES = ("a", "b", "c", "d", "e", None)
SCHEMA: Json = {
    "n": {"type": "int"},
    "at": {"type": "timestamp"},
    "dev": {"type": "varchar"},
    "kwh": {"type": "float"},
    "tick": {"type": "int"},
    "temp": {"type": "float"},
    "on": {"type": "bool"},
}
COMPUTED = {
    "before": "previous(kwh)",
    "used": "increase(kwh)",
    "power": "rate(kwh)",
    "ticks": f"increase(tick, {WRAP})",
    "speed": f"rate(tick, {WRAP})",
}
INCREASE = mapping(
    SCHEMA | {name: {"type": "float", "compute": e} for name, e in COMPUTED.items()},
    series=["dev"],
    where="not (temp < -90)",
)
ON_CHANGE = mapping(
    SCHEMA,
    series=["dev"],
    where="not (temp < -90)",
    on_change={
        "columns": {"temp": 0.5, "tick": "50%", "on": 0},
        "heartbeat": f"{HEARTBEAT}s",
    },
)


def readings(chance: random.Random, count: int, ahead: bool = True) -> list[Row]:
    """Meters that misbehave in every way, over DAYS days. Each message has its number."""
    meters = {dev: {"kwh": 500, "tick": 100, "temp": 200, "on": 0} for dev in DEVICES}
    messages = []
    for n in range(count):
        meter = meters[dev := chance.choice(DEVICES)]
        meter["kwh"] += chance.choice((0, 1, 2, 10, 37))
        meter["tick"] = (meter["tick"] + chance.choice((0, 1, 64, 4096))) % WRAP
        meter["temp"] += chance.choice((0, 0, 1, -1, 5, -5) if meter["temp"] else (1,))
        meter["on"] ^= chance.random() < 0.05
        sent: Row = dict(meter)
        for name in "kwh", "tick":
            old, luck = meter[name], chance.random()
            if luck < 0.01:
                meter[name] = sent[name] = chance.randrange(20)
            elif luck < 0.05:
                sent[name] = 0
            elif luck < 0.12:
                falls = 3, 40, old // 10, old // 10 + 1, WRAP // 2, WRAP // 2 + 1
                sent[name] = max(0, old - chance.choice(falls))
        sent |= {"kwh": sent["kwh"] / 10, "temp": abs(sent["temp"]) / 10}
        sent["on"] = bool(sent["on"])
        sent = {k: None if chance.random() < 0.03 else v for k, v in sent.items()}
        # Whole minutes make ties, and heartbeats that are due to the second.
        at, luck = START + n * DAYS * DAY // count // 60 * 60, chance.random()
        if luck < 0.03:
            at -= chance.choice((1, 60, 600, 7200))
        elif luck < 0.04:
            sent["temp"] = -99.0
        elif luck < 0.045:
            sent["on"] = "maybe"
        elif luck < 0.047 and ahead:
            at = AHEAD
        messages.append({"n": n, "at": at, "dev": dev, **sent})
    return messages


def is_rejected(message: Row) -> bool:
    return bool(message["on"] == "maybe")


def exact(value: float) -> Fraction:
    return Fraction(str(value))


@dataclass
class Meter:
    wrap: int | None
    seen: Counter[str]
    # A value with its time: the remembered one, and the one before a fall to 0.
    last: tuple[Fraction, int] | None = None
    undo: tuple[Fraction, int] | None = None

    def step(self, value: float | None, at: int) -> tuple[float | None, float | None]:
        """Gives the increase and the rate."""
        if value is None:
            self.seen["NULL"] += 1
            return None, None
        new, last, undo = exact(value), self.last, self.undo
        self.last, self.undo = (new, at), None
        if last is None:
            return None, None
        if undo and new >= undo[0]:
            self.seen["undone fall"] += 1
            last = undo
        old, since = last
        if new >= old:
            grown = new - old
        elif old - new > self.wrap / 2 if self.wrap else old - new >= old / 10:
            self.seen["wrap" if self.wrap else "reset"] += 1
            grown = new + self.wrap - old if self.wrap else new
            self.undo = None if new else last
        else:
            self.seen["jitter"] += 1
            grown, self.last = Fraction(0), last
        self.seen["no time"] += at == since
        return float(grown), float(grown / (at - since)) if at > since else None


@dataclass
class Model:
    """One unbroken run. `seen` counts the situations that it met."""

    policy: Json
    seen: Counter[str] = field(default_factory=Counter)

    def rows(self, messages: list[Row]) -> list[Row]:
        series = defaultdict(list)
        for message in messages:
            if message["temp"] == -99:
                self.seen["skipped"] += 1
            elif is_rejected(message):
                self.seen["rejected"] += 1
            else:
                series[message["dev"]].append(message)
        counts = self.policy is INCREASE
        blank = dict.fromkeys(COMPUTED if counts else ())
        rows = []
        for its in series.values():
            timely: list[Row] = []
            for message in its:
                at = message["at"]
                if at == AHEAD or (timely and at < timely[-1]["at"]):
                    self.seen["ahead" if at == AHEAD else "late"] += 1
                    rows.append(message | blank)
                else:
                    timely.append(message)
            rows += self._increases(timely) if counts else self._changes(timely)
        return sorted(rows, key=lambda row: row["n"])

    def _increases(self, messages: list[Row]) -> list[Row]:
        kwh, tick = Meter(None, self.seen), Meter(WRAP, self.seen)
        rows = []
        before: float | None = None
        for message in messages:
            at, value = message["at"], message["kwh"]
            previous = None if value is None else before
            cells = previous, *kwh.step(value, at), *tick.step(message["tick"], at)
            rows.append(message | dict(zip(COMPUTED, cells, strict=True)))
            before = before if value is None else value
        return rows

    def _changes(self, messages: list[Row]) -> list[Row]:
        rows = messages[:1]
        for message in messages[1:]:
            reason = self._reason(rows[-1], message)
            self.seen[reason] += 1
            if reason != "unchanged":
                rows.append(message)
        return rows

    def _reason(self, old: Row, new: Row) -> str:
        bands = {"temp": Fraction(1, 2), "tick": Fraction(old["tick"] or 0, 2)}
        if any((old[name] is None) != (new[name] is None) for name in (*bands, "on")):
            return "NULL"
        for name, band in bands.items():
            if old[name] is not None:
                moved = abs(exact(new[name]) - exact(old[name]))
                self.seen["on the deadband"] += moved == band
                if moved > band:
                    return name
        if old["on"] != new["on"]:
            return "on"
        return "heartbeat" if new["at"] - old["at"] >= HEARTBEAT else "unchanged"
