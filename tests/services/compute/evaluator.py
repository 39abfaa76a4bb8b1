"""What an expression must give, on Python's `decimal`. Nothing here asks rowcast."""

import decimal
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from .trees import ORDERINGS, SEARCHES, TESTS, TYPE_TESTS, Node

# Wide enough that only `Evaluator._quotient` loses digits that matter.
CONTEXT = decimal.Context(prec=400)
SPELLING = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
MISMATCH, RANGE = "type-mismatch", "out-of-range"
ARITHMETIC: dict[str, Callable[..., Decimal]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "negate": operator.neg,
    "abs": abs,
    "floor": lambda x: x.to_integral_value(decimal.ROUND_FLOOR),
    "ceil": lambda x: x.to_integral_value(decimal.ROUND_CEILING),
}
THROUGH_FLOATS: dict[str, Callable[..., float]] = {
    "ln": math.log,
    **{f: getattr(math, f) for f in ("sqrt", "exp", "log10", "sin", "cos", "atan2")},
    "pow": math.pow,
}
ON_TEXT = ("concat", "lower", "upper", "trim", "replace", "substr", "split", "length")


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT


@dataclass(frozen=True)
class Spelt:
    """A number of a message, which keeps its spelling."""

    text: str


# ABSENT, None, bool, str, Spelt, Decimal, float (of a column), datetime, or a list.
Value = Any


class Rejected(Exception):
    """Its arguments are the codes of which any is right."""


class Unsettled(Exception):
    """The rules leave the result open."""


def is_missing(value: Value) -> bool:
    return value is None or value is ABSENT


def is_number(value: Value) -> bool:
    return isinstance(value, Spelt | Decimal | float)


def text(value: Value) -> str:
    match value:
        case None | Absent.ABSENT:
            return ""
        case bool():
            return str(value).lower()
        case Spelt():
            return value.text
        case float() if value.is_integer() or "e" in repr(value):
            raise Unsettled
        case Decimal() | float():
            return f"{number(value).normalize():f}" if value else "0"
        case datetime():
            return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
        case list():
            return f"[{','.join(map(as_json, value))}]"
    return str(value)


def as_json(value: Value) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return "null" if value is None else text(value)


def spelt(value: Value) -> Decimal | None:
    if isinstance(value, Decimal | float):
        return Decimal(str(value))
    digits = text(value).strip()
    return Decimal(digits) if SPELLING.fullmatch(digits) else None


def number(value: Value) -> Decimal:
    found = Decimal(value) if isinstance(value, bool) else spelt(value)
    if found is None:
        raise Rejected(MISMATCH)
    if found and (abs(found.adjusted()) > 60 or len(found.as_tuple().digits) > 70):
        raise Unsettled
    return found


def whole(value: Value) -> int:
    if (found := number(value)) != int(found):
        raise Rejected(MISMATCH)
    return int(found)


def is_true(value: Value) -> bool:
    return not (is_missing(value) or value is False or value == "")


def window(second: int, every: str, zone: str = "UTC") -> int:
    """Gives the start of a second's window, by the wall clock from midnight."""
    length = int(every[:-1]) * UNITS[every[-1]]
    local = datetime.fromtimestamp(second, ZoneInfo(zone))
    past = (local.hour * 3600 + local.minute * 60 + local.second) % length
    if length <= 3600:
        return second - past
    return int((local - timedelta(seconds=past)).timestamp())


def holds(name: str, left: Value, *others: Value) -> bool:
    if name in TYPE_TESTS:
        types = {"number": is_number(left), "string": isinstance(left, str)}
        types |= {"bool": isinstance(left, bool), "list": isinstance(left, list)}
        return types.get(name.split()[-1], left is None) != (" not " in name)
    if name in ("in", "not in"):
        return any(holds("==", left, other) for other in others) == (name == "in")
    (right,) = others
    if name == "matches":
        return bool(re.search(text(right), text(left)))
    sides: tuple[Any, Any] = spelt(left), spelt(right)
    as_numbers = name in ORDERINGS or is_number(left) or is_number(right)
    if name in SEARCHES or None in sides or not as_numbers:
        sides = text(left).lower(), text(right).lower()
    if name in ORDERINGS and (is_missing(left) or is_missing(right)):
        return False
    tests: dict[str, Callable[[Any, Any], bool]] = {
        "==": operator.eq,
        "!=": operator.ne,
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "contains": operator.contains,
        "startswith": str.startswith,
        "endswith": str.endswith,
    }
    return tests[name](*sides)


def on_text(name: str, first: Value, *rest: Value) -> Value:
    if name == "length":
        return Decimal(len(first if isinstance(first, list) else text(first)))
    subject = text(first)
    if name == "concat":
        return subject + "".join(map(text, rest))
    if name in ("lower", "upper", "trim"):
        return getattr(subject, name.replace("trim", "strip"))()
    if name == "substr":
        start, *counts = map(whole, rest)
        if counts and (counts[0] < 0 or start < -len(subject)):
            raise Unsettled
        return subject[start:][: counts[0] if counts else None]
    if not (separator := text(rest[0])):
        raise Unsettled
    if name == "replace":
        return subject.replace(separator, text(rest[1]))
    parts, index = subject.split(separator), whole(rest[1])
    return parts[index] if -len(parts) <= index < len(parts) else None


def on_time(name: str, first: Value, *rest: Value) -> Value:
    if not isinstance(first, datetime):
        raise Unsettled
    if name == "floor_time":
        second = (first - EPOCH) // timedelta(seconds=1)
        return EPOCH + timedelta(seconds=window(second, *rest))
    if name == "-" and isinstance(rest[0], datetime):
        return Decimal((first - rest[0]) // MICROSECOND).scaleb(-6)
    if name not in ("+", "-"):
        raise Rejected(MISMATCH)
    micros = math.floor(ARITHMETIC[name](0, number(rest[0])).scaleb(6))
    try:
        return first + micros * MICROSECOND
    except OverflowError:
        raise Rejected(RANGE, "bad-timestamp") from None


@dataclass
class Evaluator:
    """`lean` pushes each result that is not exact by the error that it is allowed."""

    message: dict[str, Value]
    column: Callable[[str], Value]
    lean: int

    def value(self, node: Node) -> Value:
        name, operands = node.name, node.operands
        match name:
            case "literal":
                words = {"true": True, "false": False, "null": None}
                if node.text.startswith("'"):
                    return node.text[1:-1]
                return words[node.text] if node.text in words else Decimal(node.text)
            case "path":
                chain = [self._path(path) for path in node.text.split(":")]
                found = (v for v in chain if not is_missing(v) and v != "")
                return next(found, chain[-1])
            case "column":
                return self.column(node.text)
            case "()":
                return self.value(operands[0])
            case "if":
                return self.value(operands[1 if self.test(operands[0]) else 2])
            case "not":
                return not self.test(operands[0])
            case "and" | "or":
                return (all if name == "and" else any)(map(self.test, operands))
            case "coalesce":
                return self._coalesce(operands)
        values: list[Value] = []
        for operand in operands:
            try:
                values.append(self.value(operand))
            except Rejected as rejected:
                # An earlier operand that is no number may be noticed first.
                if name not in (*TESTS, *ON_TEXT) and any(
                    isinstance(v, str | list) and spelt(v) is None for v in values
                ):
                    raise Rejected(MISMATCH, *rejected.args) from None
                raise
        return self._apply(name, values)

    def test(self, node: Node) -> bool:
        return is_true(self.value(node))

    def _path(self, path: str) -> Value:
        if path == "!limit":
            return "12"
        key, *steps = path[1:-1].split("][")
        value = self.message.get(key, ABSENT)
        if steps:
            return value[0] if isinstance(value, list) and value else ABSENT
        return value

    def _coalesce(self, operands: tuple[Node, ...]) -> Value:
        otherwise: Value = ABSENT
        for operand in operands:
            if not is_missing(value := self.value(operand)):
                return value
            if value is None:
                otherwise = None
        return otherwise

    def _apply(self, name: str, values: list[Value]) -> Value:
        if name in TESTS:
            return holds(name, *values)
        if name in ("min", "max", "sum", "avg"):
            return self._gather(name, values)
        for missing in ABSENT, None:
            if any(value is missing for value in values):
                return missing
        if name in ON_TEXT:
            return on_text(name, *values)
        if name == "floor_time" or any(isinstance(v, datetime) for v in values):
            return on_time(name, *values)
        return self._calculate(name, *map(number, values))

    def _gather(self, name: str, values: list[Value]) -> Value:
        if len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        if not (values := [value for value in values if not is_missing(value)]):
            return None
        times = sum(isinstance(value, datetime) for value in values)
        if times and (times < len(values) or name in ("sum", "avg")):
            raise Unsettled
        if name in ("min", "max"):
            pick = min if name == "min" else max
            return pick(values if times else map(number, values))
        total = sum(map(number, values), Decimal())
        return self._quotient(total / len(values)) if name == "avg" else total

    def _calculate(self, name: str, x: Decimal, *rest: Decimal) -> Decimal:
        if name in ("/", "%") and not rest[0]:
            raise Rejected(RANGE)
        if name in ARITHMETIC:
            exact = ARITHMETIC[name](x, *rest)
            return number(self._quotient(exact) if name == "/" else exact)
        if name == "round":
            if (places := whole(rest[0]) if rest else 0) < 0:
                raise Unsettled
            return x.quantize(Decimal(1).scaleb(-places), decimal.ROUND_HALF_UP)
        if name == "bits":
            lowest, count = map(whole, rest)
            if lowest < 0 or count < 1 or not -(2**63) <= x < 2**64:
                raise Unsettled
            return Decimal((whole(x) >> lowest) % 2**count)
        if name == "pow" and rest[0] == int(rest[0]) and abs(rest[0]) <= 1024 and x:
            exact = x ** rest[0]
            return number(self._quotient(exact) if rest[0] < 0 else exact)
        try:
            result = THROUGH_FLOATS[name](*(float(n) + 0.0 for n in (x, *rest)))
        except (ValueError, OverflowError):
            raise Rejected(RANGE) from None
        if not (result.is_integer() and abs(result) < 1e6):
            result += self.lean * math.ulp(result)
        return number(result)

    def _quotient(self, exact: Decimal) -> Decimal:
        if len(exact.normalize().as_tuple().digits) <= 28:
            return exact
        leaning = exact * (1 + self.lean * Decimal("1e-28"))
        return decimal.Context(prec=34).plus(leaning)
