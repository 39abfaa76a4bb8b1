"""Expressions as trees: how they are written, drawn at random, and made smaller."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

ORDERINGS = ("<", "<=", ">", ">=")
SEARCHES = ("contains", "startswith", "endswith")
TYPES = ("number", "string", "bool", "list", "null")
TYPE_TESTS = tuple(f"is {no}{name}" for no in ("", "not ") for name in TYPES)
TESTS = ("==", "!=", *ORDERINGS, *SEARCHES, "in", "not in", "matches", *TYPE_TESTS)
LEAVES = ("literal", "path", "column")
# How tightly each binds. Leaves and calls bind tightest.
LEVELS = {"if": 0, "or": 1, "and": 2, "not": 3, **dict.fromkeys(TESTS, 4)}
LEVELS |= {"+": 5, "-": 5, "*": 6, "/": 6, "%": 6, "negate": 7, "()": 8}

# For each kind of result, the operations that give it, with the kinds of their operands.
# n: number, t: text, b: test, w: timestamp, i: small integer, l: list, s: separator,
# c: constant, r: pattern, p: period, z: zone.
FORMS = {
    "n": [
        *[(name, "nn") for name in "+-*/%" * 5],
        *[(name, "n") for name in ("negate", "negate", "abs", "round", "floor")],
        *[(name, "n") for name in ("ceil", "sqrt", "exp", "ln", "log10", "sin", "cos")],
        *[(f, k) for f in ("min", "max", "sum", "avg") for k in ("l", "nn", "nnn")],
        *[("round", "ni"), ("pow", "ni"), ("pow", "nn"), ("atan2", "nn")],
        *[("bits", "nii"), ("length", "t"), ("length", "l"), ("-", "ww")],
        *[("if", "bnn"), ("if", "bnn"), ("coalesce", "nn"), ("coalesce", "nnn")],
    ],
    "t": [
        *[("concat", "tt"), ("concat", "tnt"), ("lower", "t"), ("upper", "t")],
        *[("trim", "t"), ("replace", "tst"), ("substr", "ti"), ("substr", "tii")],
        *[("split", "tsi"), ("if", "btt"), ("coalesce", "tt")],
    ],
    "b": [
        *[(name, k) for name in ("==", "!=", *ORDERINGS) for k in ("nn", "nn", "tt")],
        *[(name, "ts") for name in SEARCHES],
        *[("and", "bb"), ("or", "bb"), ("not", "b")] * 6,
        *[("in", "ncc"), ("not in", "tcc"), ("matches", "tr"), ("<", "ww")],
        *[(name, "n") for name in TYPE_TESTS],
    ],
    "w": [
        *[("+", "wn"), ("-", "wn"), ("floor_time", "wp"), ("floor_time", "wpz")],
        *[("min", "ww"), ("max", "ww"), ("if", "bww")],
    ],
}
LITERALS = {
    "n": ("0", "1", "2", "3", "7", "10", "0.1", "0.2", "2.5", "1000", "65536"),
    "t": ("'Pump-7'", "'a,b,,c'", "' é ü '", "''", "'12'", "'1.50'", "'ON'"),
    "b": ("true", "false", "null"),
    "i": ("0", "1", "2", "3", "5", "-1", "-2"),
    "s": ("','", "'-'", "'p'", "'ü'", "'1'"),
    "c": ("1", "2.5", "0", "'on'", "'12'"),
    "r": ("'^P'", "'[0-9]$'", "'b|ü'"),
    "p": ("'1s'", "'15m'", "'1h'", "'1d'"),
    "z": ("'Europe/Berlin'", "'Asia/Kolkata'"),
}
PATHS = {
    "n": ("[a]", "[b]", "[c]", "[a]", "[b]", "[x]", "[x]:[a]", "[l][0]", "!limit"),
    "t": ("[s]", "[s]", "[u]", "[x]", "[y]:[s]"),
    "b": ("[f]", "[x]", "[y]"),
    "l": ("[l]",),
}


@dataclass(frozen=True)
class Node:
    name: str
    operands: tuple["Node", ...] = ()
    text: str = ""

    def __str__(self) -> str:
        """With only the parentheses that precedence calls for, and those of `()`."""
        name, operands, level = self.name, self.operands, LEVELS.get(self.name, 8)
        if name in LEAVES:
            return self.text
        if name == "()" or name not in LEVELS:
            return f"{name.strip('()')}({', '.join(map(str, operands))})"
        first = operands[0]
        if name == "if":
            return f"if {first._at(1)} then {operands[1]._at(1)} else {operands[2]}"
        if name == "not":
            return f"not {first._at(level)}"
        if name == "negate":
            return f"-{first._at(level)}"
        left = first._at(level + 1 if name in TESTS else level)
        if name in TYPE_TESTS:
            return f"{left} {name}"
        if name in ("in", "not in"):
            return f"{left} {name} ({', '.join(map(str, operands[1:]))})"
        return f"{left} {name} {operands[1]._at(level + 1)}"

    def _at(self, level: int) -> str:
        return str(self) if LEVELS.get(self.name, 8) >= level else f"({self})"

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def columns(self) -> set[str]:
        return {node.text for node in self.walk() if node.name == "column"}

    def smaller(self) -> Iterator["Node"]:
        yield from self.operands
        for at, operand in enumerate(self.operands):
            for other in operand.smaller():
                operands = (*self.operands[:at], other, *self.operands[at + 1 :])
                yield replace(self, operands=operands)


def draw(chance: random.Random, kind: str, depth: int, columns: dict[str, str]) -> Node:
    """`columns` gives the kind of each column that may be used."""
    if kind in "ntb" and chance.random() < 0.06:
        kind = chance.choice("ntb")
    if kind in FORMS and depth and chance.random() < 0.8:
        name, kinds = chance.choice(FORMS[kind])
        node = Node(name, tuple(draw(chance, k, depth - 1, columns) for k in kinds))
        return Node("()", (node,)) if chance.random() < 0.05 else node
    usable = [name for name, its in columns.items() if its == kind]
    if kind == "w" or (usable and chance.random() < 0.4):
        return Node("column", text=chance.choice(usable))
    if kind == "l" or (kind in PATHS and chance.random() < 0.6):
        return Node("path", text=chance.choice(PATHS[kind]))
    return Node("literal", text=chance.choice(LITERALS[kind]))
