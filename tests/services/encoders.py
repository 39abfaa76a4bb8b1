"""Holds rowcast to encoders and clients that are not ours.

Usage: encoders.py CHECK [ARGUMENT...], in an empty folder, with `rowcast` on PATH.
"""

import base64
import gzip
import importlib
import io
import json
import random
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

Json = Any
MILLIS = 1_773_129_600_123
INSTANT = datetime(2026, 3, 10, 8, 0, 0, 123000, UTC)
INSTANT_TEXT = "2026-03-10T08:00:00.123000Z"
WIDTHS = (8, 16, 32, 64)
SCHEMA = """
syntax = "proto3";
package plant;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Mode { OFF = 0; RUN = 1; }
message Phase { float volts = 1; }
message Meter {
  string meter_id = 1; sint32 power_w = 2; Mode mode = 3; optional double hertz = 4;
  repeated sfixed64 marks = 5; uint64 pulses = 6; bytes frame = 7; bool is_on = 8;
  repeated Phase phases = 9; map<int32, string> alarms = 10; int32 trim = 11;
  google.protobuf.Timestamp taken = 12; google.protobuf.FloatValue limit = 13;
  oneof link { string modem = 14; uint32 port = 15; }
}
"""
ENCODE_IN_NODE = (
    "const codec = require('sparkplug-payload').get('spBv1.0');"
    "const Long = require('long');"
    "const revive = (_, v) => v?.long ? Long.fromString(v.long, v.long[0] != '-') :"
    " v?.hex ? Buffer.from(v.hex, 'hex') : v;"
    "for (const p of JSON.parse(require('fs').readFileSync(0, 'utf8'), revive))"
    " console.log(Buffer.from(codec.encodePayload(p)).toString('hex'))"
)


def decoded(*arguments: str) -> list[Json]:
    printed = subprocess.check_output(["rowcast", "decode", "--quiet", *arguments])
    return [json.loads(line) for line in printed.splitlines()]


def recorded(messages: Iterable[tuple[str, bytes]]) -> list[Json]:
    lines = (json.dumps({"topic": t, "payload_hex": p.hex()}) for t, p in messages)
    Path("recording").write_text("\n".join(lines))
    return decoded("--input-format=mqtt", "--policy=sparkplug", "recording")


def agree(ours: list[Json], theirs: list[Json]) -> None:
    """Compares as text, in which 1, 1.0 and true all differ."""
    for own, other in zip(ours, theirs, strict=True):
        own, other = (json.dumps(value, sort_keys=True) for value in (own, other))
        assert own == other, f"rowcast read\n{own}\nand not\n{other}"


def in_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def any_value(dice: random.Random, depth: int = 0) -> tuple[Any, Json]:
    """A value for an encoder, and the JSON that stands for it."""
    integer = dice.choice((-1, 1)) * dice.getrandbits(dice.randrange(1, 64))
    text = "".join(dice.choices('a "\\\n\x00é😀', k=dice.choice((0, 3, 40, 300))))
    content, real = dice.randbytes(dice.randrange(9)), dice.uniform(-1e9, 1e9)
    time = INSTANT + timedelta(seconds=dice.randrange(-(2**32), 2**34))
    plain = (None, True, False, integer, 2**64 - 1, text, real)
    scalars: list[tuple[Any, Json]] = [(value, value) for value in plain]
    scalars += [(content, in_base64(content)), (float("nan"), None)]
    scalars.append((time, time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")))
    if depth > 3 or depth > 0 and dice.random() < 0.7:
        return dice.choice(scalars)
    pairs = [any_value(dice, depth + 1) for _ in range(dice.choice((0, 2, 18)))]
    if depth > 0 and dice.random() < 0.5:
        return [value for value, _ in pairs], [shown for _, shown in pairs]
    keys = [dice.choice((n, f"k{n}")) for n in range(len(pairs))]
    return (
        {key: value for key, (value, _) in zip(keys, pairs, strict=True)},
        {str(key): shown for key, (_, shown) in zip(keys, pairs, strict=True)},
    )


def check_packed(name: str, encode: Callable[[Any], bytes]) -> None:
    dice = random.Random(1)
    pairs = [any_value(dice) for _ in range(500)]
    Path(name).write_bytes(b"".join(encode(value) for value, _ in pairs))
    agree(decoded(name), [shown for _, shown in pairs])


def check_cbor() -> None:
    import cbor2

    check_packed("a.cbor", cbor2.dumps)
    tagged = [2**70, -(2**70), Decimal("273.15"), cbor2.CBORTag(999, "x"), INSTANT]
    tagged += [0.5, 100000.0, cbor2.undefined]
    content = cbor2.dumps(tagged, datetime_as_timestamp=True, canonical=True)
    Path("b.cbor").write_bytes(content)
    wanted = [2**70, -(2**70), 273.15, "x", INSTANT_TEXT, 0.5, 100000.0, None]
    agree(decoded("b.cbor"), [wanted])


def check_msgpack() -> None:
    import msgpack

    check_packed("a.msgpack", lambda value: msgpack.packb(value, datetime=True))
    values = [21.3, msgpack.Timestamp(-1, 5), msgpack.ExtType(3, b"ab")]
    Path("b.msgpack").write_bytes(msgpack.packb(values, use_single_float=True))
    agree(decoded("b.msgpack"), [[21.3, "1969-12-31T23:59:59.000000005Z", "YWI="]])


def check_protobuf() -> None:
    from google.protobuf import proto

    Path("meter.proto").write_text(SCHEMA)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=."]
    subprocess.run([*protoc, "meter.proto"], check=True)
    sys.path.insert(0, ".")
    meter = importlib.import_module("meter_pb2").Meter
    same: Json = {"meter_id": "m1", "power_w": -5, "mode": "RUN", "hertz": 0.0}
    same |= {"marks": [-(2**63), 7], "pulses": 2**64 - 1, "is_on": True, "trim": -1}
    same |= {"phases": [{"volts": 229.9}, {"volts": 0.0}], "port": 0}
    full = meter(**same, frame=b"\1\2", alarms={3: "hot"}, taken=INSTANT)
    full.limit.value = 0
    written = io.BytesIO()
    for message in (full, meter()):
        proto.serialize_length_prefixed(message, written)
    Path("meters").write_bytes(written.getvalue())
    payload = {"format": "protobuf", "proto": "meter.proto", "message": "plant.Meter"}
    policy = {"id": "p", "payload": payload, "schema": {"*": {"type": "*"}}}
    Path("p.json").write_text(json.dumps({"mapping": policy}))
    more = {"frame": "AQI=", "alarms": {"3": "hot"}, "taken": INSTANT_TEXT}
    zeros = {"meter_id": "", "power_w": 0, "mode": "OFF", "marks": [], "pulses": 0}
    zeros |= {"frame": "", "is_on": False, "phases": [], "alarms": {}, "trim": 0}
    agree(decoded("--policy=p.json", "meters"), [same | more | {"limit": 0.0}, zeros])


def scalar_metrics() -> list[tuple[str, Any, Json]]:
    """Each type's name, a value of it, and the JSON of that."""
    same: list[tuple[str, Any]] = [("Float", 21.3), ("Double", -0.1)]
    same += [("Boolean", False), ("String", "é\n"), ("Text", ""), ("UUID", "a-b")]
    for bits in WIDTHS:
        least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        same += [(f"Int{bits}", number) for number in (least, -1, 0, most)]
        same += [(f"UInt{bits}", number) for number in (0, most + 1, 2**bits - 1)]
    others: list[tuple[str, Any, Json]] = [("DateTime", INSTANT, INSTANT_TEXT)]
    others += [(kind, b"\0\xff", "AP8=") for kind in ("Bytes", "File")]
    return [(kind, value, value) for kind, value in same] + others


def check_by_alias(birth: bytes, data: bytes, of: list[tuple[str, Any, Json]]) -> None:
    """The data has no names and no types, and gives what the birth does."""
    topics = ["spBv1.0/g/DBIRTH/n/d", "spBv1.0/g/DDATA/n/d"]
    documents = recorded(zip(topics, (birth, data), strict=True))
    wanted = [
        {"name": f"m{n}", "alias": n, "timestamp": MILLIS, "type": kind, "value": shown}
        for n, (kind, _, shown) in enumerate(of)
    ]
    agree([metric for one in documents for metric in one["metrics"]], 2 * wanted)


def check_pysparkplug() -> None:
    from pysparkplug import DataType, DBirth, DData, Metric

    cases = scalar_metrics()
    cases += [("Int32", None, None), ("BooleanArray", (), [])]
    for kind in dict.fromkeys(kind for kind, _, _ in scalar_metrics()):
        if kind not in ("Text", "UUID", "Bytes", "File"):
            own = 9 * [case for case in scalar_metrics() if case[0] == kind]
            values, shown = (tuple(case[n] for case in own) for n in (1, 2))
            cases.append((f"{kind}Array", values, list(shown)))

    def metrics(has_names: bool) -> tuple[Any, ...]:
        types = [
            DataType[kind.upper().replace("ARRAY", "_ARRAY")] for kind, *_ in cases
        ]
        return tuple(
            Metric(MILLIS, f"m{n}" if has_names else None, kind, None, cases[n][1], n)
            for n, kind in enumerate(types)
        )

    birth = DBirth(MILLIS, 0, metrics(True)).encode()
    check_by_alias(birth, DData(MILLIS, 1, metrics(False)).encode(), cases)


def by_node(*payloads: Json) -> list[bytes]:
    command, text = ["node", "-e", ENCODE_IN_NODE], json.dumps(payloads)
    lines = subprocess.check_output(command, input=text, text=True).split()
    return [bytes.fromhex(line) for line in lines]


def check_sparkplug_payload() -> None:
    def metric(alias: int, kind: str, value: Any) -> Json:
        if isinstance(value, bytes):
            value = {"hex": value.hex()}
        elif kind.endswith("Int64"):
            value = {"long": str(value)}
        value = MILLIS if kind == "DateTime" else value
        return {"alias": alias, "timestamp": MILLIS, "type": kind, "value": value}

    cases = scalar_metrics()
    bare = [metric(n, kind, value) for n, (kind, value, _) in enumerate(cases)]
    named = [own | {"name": f"m{own['alias']}"} for own in bare]
    birth, data = by_node({"metrics": named}, {"metrics": bare})
    check_by_alias(birth, data, cases)

    speed = {"name": "speed", "type": "Int16", "value": -3}
    unit: Json = {"engUnit": {"type": "String", "value": "rpm"}}
    unit["low"] = {"type": "Int8", "value": -1}
    motor = {"name": "motor", "type": "Template", "value": {"metrics": [speed]}}
    table: Json = {"numOfColumns": 2, "columns": ["a", "b"], "rows": [[-2, "x"]]}
    table["types"] = ["Int8", "String"]
    metrics = [
        {
            "name": "T",
            "type": "Template",
            "value": {"isDefinition": True} | {"metrics": [speed]},
        },
        {"name": "pump", "type": "Template", "value": {"metrics": [motor]}},
        {"name": "set", "type": "DataSet", "value": table},
        speed | {"properties": unit, "isHistorical": True},
    ]
    wanted = [
        speed | {"name": "pump/motor/speed"},
        {"name": "set", "type": "DataSet", "value": [{"a": -2, "b": "x"}]},
        metrics[-1],
    ]
    (plain,) = by_node({"timestamp": MILLIS, "seq": 0, "metrics": metrics})
    packed = (
        {"uuid": "SPBV1.0_COMPRESSED", "body": {"hex": compress(plain).hex()}}
        for compress in (gzip.compress, zlib.compress)
    )
    payloads = [plain, *by_node(*packed)]
    documents = recorded(("spBv1.0/g/NBIRTH/n", payload) for payload in payloads)
    agree(documents, 3 * [{"timestamp": MILLIS, "seq": 0, "metrics": wanted}])


def save_sparkplug_life() -> None:
    """Saves a node's messages as files. Its second birth swaps two aliases."""
    from pysparkplug import DataType, Metric, NBirth, NData

    for life, aliases in (("first", (1, 2)), ("second", (2, 1))):
        kinds = [("temp", DataType.INT16), ("count", DataType.UINT16)]
        named = [
            Metric(MILLIS, name, kind, None, 0, alias)
            for (name, kind), alias in zip(kinds, aliases, strict=True)
        ]
        Path(f"{life}-birth").write_bytes(NBirth(MILLIS, 0, tuple(named)).encode())
    bits = (
        Metric(MILLIS, None, DataType.INT16, None, -alias, alias) for alias in (1, 2)
    )
    Path("data").write_bytes(NData(MILLIS, 1, tuple(bits)).encode())


def check_rebirth_command(in_hex: str) -> None:
    from pysparkplug import NCmd

    (metric,) = NCmd.decode(bytes.fromhex(in_hex)).metrics
    assert (metric.name, metric.value) == ("Node Control/Rebirth", True), metric


def check_influxdb_client(url: str) -> None:
    from influxdb_client.client.influxdb_client import InfluxDBClient
    from influxdb_client.client.write.point import Point
    from influxdb_client.client.write_api import SYNCHRONOUS, WriteOptions
    from influxdb_client.rest import ApiException

    def point(n: int, precision: str) -> Any:
        tagged = Point("tank level").tag("site", "a,b =c").field("n", -n)
        texts = tagged.field("note", 'say "hi"\\\nbye').field("cm", 7.0)
        return texts.field("ok", True).time(INSTANT.replace(microsecond=0), precision)

    def status_of(token: str, record: str) -> tuple[int, str]:
        try:
            client = InfluxDBClient(url, token, org="o")
            client.write_api(SYNCHRONOUS).write("plant", record=record)
        except ApiException as error:
            return error.status, json.loads(error.body)["code"]
        return 204, ""

    with InfluxDBClient(url, "secret", org="o", enable_gzip=True) as client:
        assert client.ping() and client.version()
        direct = client.write_api(SYNCHRONOUS)
        units = ("s", "ms", "us", "ns", "ns")
        for n, unit in zip((0, 1, 2, 3, 3), units, strict=True):
            direct.write("plant", record=point(n, unit))
        with client.write_api(WriteOptions(batch_size=100)) as batching:
            batching.write("plant", record=[point(n, "ns") for n in range(4, 1000)])
    assert status_of("wrong", "m v=1") == (401, "unauthorized")
    assert status_of("secret", "m v=") == (400, "invalid")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
