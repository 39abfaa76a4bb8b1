"""Random policies of computed columns through `rowcast map`, against the evaluator."""

import decimal
import functools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from ..faults.servers import Failure
from . import evaluator, trees
from .evaluator import ABSENT, MISMATCH, RANGE, Rejected, Spelt, Unsettled, Value
from .program import Job, Json, compact, mapping, require
from .trees import Node

POLICIES, MESSAGES = 250, 12
TYPES = {
    "n": ("float", "float", "varchar", "varchar", "int"),
    "t": ("varchar",),
    "b": ("bool", "varchar"),
    "w": ("timestamp",),
}
CLOCKS = ("t0", "t1")
Message = dict[str, Value]
# A row, the codes of which a reject may have any, or None for a skip.
Outcome = Json | frozenset[str] | None


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    tree: Node
    optional: bool = False
    forgiving: bool = False
    stored: bool = True

    def definition(self) -> Json:
        return {
            "type": self.type,
            "compute": str(self.tree),
            **({"default": None} if self.optional else {}),
            **({"on_error": "null"} if self.forgiving else {}),
            **({} if self.stored else {"store": False}),
        }

    def final(self, value: Value) -> Value:
        if value is ABSENT and not self.optional:
            raise Rejected("missing-value")
        if evaluator.is_missing(value):
            return None
        if value == "":
            return "" if self.type == "varchar" and not self.optional else None
        if self.type == "varchar":
            return evaluator.text(value)
        if self.type == "timestamp" or isinstance(value, datetime):
            if self.type != "timestamp" or not isinstance(value, datetime):
                raise Unsettled
            return value
        if self.type == "float":
            return float(evaluator.number(value))
        if self.type == "int":
            if not -(2**63) <= (found := evaluator.number(value)) < 2**63:
                # Past 28 digits, a quotient may or may not have kept a fraction.
                fraction = found != int(found) or found.adjusted() >= 28
                raise Rejected(RANGE, *[MISMATCH] * fraction)
            return Decimal(evaluator.whole(value))
        if evaluator.is_number(value):
            word = evaluator.text(evaluator.number(value))
        else:
            word = evaluator.text(value).strip().lower()
        if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
            raise Rejected(MISMATCH)
        return word in ("true", "1", "yes", "on")


@dataclass(frozen=True)
class Case:
    columns: tuple[Column, ...]
    where: Node | None = None

    def trees(self) -> list[Node]:
        return [c.tree for c in self.columns] + ([self.where] if self.where else [])

    def used(self) -> set[str]:
        return {name for tree in self.trees() for name in tree.columns()}

    def policy(self, name: str) -> Json:
        schema = {"n": {"type": "int"}} | {c.name: c.definition() for c in self.columns}
        for clock in sorted(self.used() & {*CLOCKS}):
            schema[clock] = Column(
                clock, "timestamp", Node("path", text=f"[{clock}]"), stored=False
            ).definition()
        where = {"where": str(self.where)} if self.where else {}
        return mapping(schema, id=name, table=name, **where)

    def smaller(self) -> Iterator["Case"]:
        if self.where:
            for tree in None, *self.where.smaller():
                yield replace(self, where=tree)
        for at, column in enumerate(self.columns):
            before, after = self.columns[:at], self.columns[at + 1 :]
            if column.name not in self.used():
                yield replace(self, columns=before + after)
            plainer = Column(column.name, "varchar", column.tree)
            others = [replace(column, tree=tree) for tree in column.tree.smaller()]
            for other in [plainer] * (plainer != column) + others:
                yield replace(self, columns=(*before, other, *after))

    def outcome(self, message: Message, lean: int) -> Outcome:
        columns = {column.name: column for column in self.columns}

        class Spoilt(Exception):
            """A column that is used has failed, which no `on_error` here can mend."""

        @functools.cache
        def final(name: str) -> Value:
            if name in CLOCKS:
                return message[name] and datetime.fromisoformat(message[name])
            column = columns[name]
            try:
                return column.final(model.value(column.tree))
            except Rejected as rejected:
                if column.forgiving:
                    return None
                codes.update(rejected.args)
                raise Spoilt from None

        def fails(name: str) -> bool:
            try:
                final(name)
            except Spoilt:
                return True
            return name in columns and any(map(fails, columns[name].tree.columns()))

        codes: set[str] = set()
        model = evaluator.Evaluator(message, final, lean)
        if self.where:
            if any(map(fails, self.where.columns())):
                raise Unsettled
            try:
                if not model.test(self.where):
                    return None
            except Rejected as rejected:
                codes.update(rejected.args)
        if sum(map(fails, columns)) or codes:
            return frozenset(codes)
        return {c.name: printed(final(c.name)) for c in self.columns if c.stored}


def printed(value: Value) -> object:
    if isinstance(value, datetime):
        return evaluator.text(value)
    return int(value) if isinstance(value, Decimal) else value


def draw_case(chance: random.Random) -> Case:
    kinds, columns = dict.fromkeys(CLOCKS, "w"), []
    for name in ("p", "q", "r")[: chance.choice((1, 1, 2, 3))]:
        kind = chance.choice("nnnnnttbbw")
        tree = trees.draw(chance, kind, chance.randint(1, 4), kinds)
        flags = (chance.random() < share for share in (0.4, 0.2, 0.9))
        columns.append(Column(name, chance.choice(TYPES[kind]), tree, *flags))
        kinds[name] = kind
    chance.shuffle(columns)
    where = trees.draw(chance, "b", 2, kinds) if chance.random() < 0.15 else None
    return Case(tuple(columns), where)


def draw_message(chance: random.Random, n: int) -> Message:
    def number() -> Value:
        odd = ("0", "1", "-1", "0.5", "-2.5", "1.50", "1e2", "9007199254740993")
        small, fine = chance.randint(-9, 300), chance.randint(-9999, 99_999) / 100
        return Spelt(str(chance.choice((chance.choice(odd), small, small, fine))))

    def text() -> Value:
        return chance.choice(("Pump-7", "a,b,,c", " Grün,ü ", "on", "12", "", "-1.0"))

    def anything() -> Value:
        return chance.choice((ABSENT, None, True, False, " 7 ", text(), number()))

    def mostly(usual: Value) -> Value:
        return usual if chance.random() < 0.9 else anything()

    def time() -> Value:
        day = chance.choice(("2024-03-31", "2024-10-27", "1969-12-31"))
        hour, minute, second = (chance.randrange(top) for top in (5, 60, 60))
        stamp = f"{day}T{hour:02}:{minute:02}:{second:02}.25Z"
        return stamp if chance.random() < 0.95 else None

    items = [mostly(number()) for _ in range(chance.randrange(5))]
    message = {
        "n": Spelt(str(n)),
        **{key: mostly(number()) for key in "abc"},
        **{key: mostly(text()) for key in "su"},
        **{key: anything() for key in "xy"},
        **{key: time() for key in CLOCKS},
        "f": mostly(chance.random() < 0.5),
        "l": mostly([item for item in items if item is not ABSENT]),
    }
    return {key: value for key, value in message.items() if value is not ABSENT}


def line(message: Message) -> str:
    pairs = (f'"{key}":{evaluator.as_json(value)}' for key, value in message.items())
    return f"{{{','.join(pairs)}}}"


def observe(
    job: Job, cases: list[Case], messages: list[Message]
) -> list[list[Outcome]]:
    policies = [case.policy(f"c{at}") for at, case in enumerate(cases)]
    lines = [line(m | {"n": Spelt(str(n))}) for n, m in enumerate(messages)]
    rows, said = job.map(policies, lines)
    found: list[list[Outcome]] = [[None] * len(messages) for _ in cases]
    for row in rows:
        found[int(row["table"][1:])][row["row"].pop("n")] = row["row"]
    rejects = [entry for entry in said if entry["severity"] == "reject"]
    for entry in rejects:
        found[int(entry["policy"][1:])][entry["line"] - 1] = frozenset([entry["code"]])
    given = sum(outcome is not None for each in found for outcome in each)
    require(given == len(rows) + len(rejects), "a message gave two results")
    return found


def cell_agrees(got: object, wanted: list[Value]) -> bool:
    """A number that is not exact may be off by what leaning changes, and a margin."""
    if all(other == wanted[0] for other in wanted):
        return type(got) is type(wanted[0]) and got == wanted[0]
    *numbers, seen = (evaluator.spelt(str(value)) for value in (*wanted, got))
    known = [number for number in numbers if number is not None]
    if len(known) < len(numbers):
        raise Unsettled
    spread = max(known) - min(known)
    if spread > abs(known[0]) * Decimal("1e-9"):
        raise Unsettled
    return seen is not None and abs(seen - known[0]) <= 10 * spread


def verdict(case: Case, message: Message, got: Outcome) -> str:
    """Gives `wrong`, `unsettled`, `row`, `skip`, or a reject's code."""
    try:
        wanted = [case.outcome(message, lean) for lean in (0, 1, -1)]
        rows = [outcome for outcome in wanted if isinstance(outcome, dict)]
        if len(rows) == len(wanted):
            right = (
                isinstance(got, dict)
                and got.keys() == rows[0].keys()
                and all(
                    cell_agrees(value, [row[name] for row in rows])
                    for name, value in got.items()
                )
            )
            return "row" if right else "wrong"
    except Unsettled:
        return "unsettled"
    if any(outcome != wanted[0] for outcome in wanted):
        return "unsettled"
    if isinstance(got, frozenset) and isinstance(wanted[0], frozenset):
        return min(got) if got <= wanted[0] else "wrong"
    return "skip" if got is None and wanted[0] is None else "wrong"


def smallest(job: Job, case: Case, message: Message, got: Outcome) -> str:
    while candidates := sorted(case.smaller(), key=lambda c: len(str(c.policy("")))):
        try:
            found = observe(job, candidates, [message])
        except Failure:
            break
        pairs = zip(candidates, found, strict=True)
        wrong = [(c, o) for c, (o,) in pairs if verdict(c, message, o) == "wrong"]
        if not wrong:
            break
        case, got = wrong[0]
    policy = compact(case.policy("p"))
    needed = {k: v for k, v in message.items() if f"[{k}]" in policy or k == "n"}
    wanted = case.outcome(message, 0)
    return f"{policy}\n  on {line(needed)}\n  gives {got}, and not {wanted}"


def check(job: Job) -> str:
    job.stack.enter_context(decimal.localcontext(evaluator.CONTEXT))
    tally: Counter[str] = Counter()
    exercised: set[str] = set()
    expressions = forward = 0
    for _ in range(6 * job.scale):
        cases = [draw_case(job.chance) for _ in range(POLICIES)]
        messages = [draw_message(job.chance, n) for n in range(MESSAGES)]
        for case, found in zip(cases, observe(job, cases, messages), strict=True):
            pairs = list(zip(messages, found, strict=True))
            verdicts = [verdict(case, *pair) for pair in pairs]
            if "wrong" in verdicts:
                raise Failure(smallest(job, case, *pairs[verdicts.index("wrong")]))
            tally.update(verdicts)
            expressions += len(case.trees())
            if "row" in verdicts:
                exercised |= {n.name for tree in case.trees() for n in tree.walk()}
                forward += any(
                    later.name in column.tree.columns()
                    for at, column in enumerate(case.columns)
                    for later in case.columns[at:]
                )
    unused = {name for forms in trees.FORMS.values() for name, _ in forms} - exercised
    require(not unused, f"no row came from {sorted(unused)}")
    require(forward, "no column used a later one")
    for kind in "row", "skip", "missing-value", MISMATCH, RANGE:
        require(tally[kind] >= 100, f"too few results were `{kind}`: {tally}")
    require(tally["unsettled"] < tally.total() / 10, f"too much is open: {tally}")
    counts = ", ".join(f"{count} {kind}" for kind, count in tally.most_common())
    return f"{expressions} expressions: {counts}"
