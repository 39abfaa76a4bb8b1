"""Measures `rowcast serve`: python3 tests/bench/live.py target/release/rowcast

It needs Linux, and mosquitto, mosquitto_sub and wrk on PATH. Everything runs on
loopback, and the service has its default settings and writes SQLite.
"""

import argparse
import contextlib
import functools
import json
import os
import secrets
import select
import socket
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SCHEMA = {
    "timestamp": {"type": "timestamp", "default": "now()"},
    "device": {"type": "varchar"},
    "n": {"type": "int"},
    "value": {"type": "float"},
}
POLICY = {"mapping": {"id": "bench", "dbms": "d", "table": "t", "schema": SCHEMA}}
# mosquitto drops what is more than 1,000 ahead of a subscriber.
AHEAD = 900
BURST = 300
NO_QUEUE_LIMIT = "max_queued_messages 0\n"
CONNECTIONS = 256
# How often memory is read along a long run.
SAMPLES = 5
# wrk runs for a time, and would leave requests unanswered whose rows are stored. This
# sends an exact number, and prints how many got a 200.
KEYED_REQUESTS = r"""
local form = "POST /t HTTP/1.1\r\nHost: x\r\nIdempotency-Key: %08x-%08x-%08x-%08x\r\n"
  .. "Content-Length: %d\r\n\r\n%s"
-- wrk asks for one request, to check it, that it does not send.
local total, sent, answered, stored = 0, -1, 0, 0

local function word() return math.random(0, 0x7fffffff) end

function init(arguments)
  total = tonumber(arguments[1])
  math.randomseed(tonumber(arguments[2]))
end

function request()
  if sent == total then return "" end
  sent = sent + 1
  local body = ('{"device":"pump-%02d","n":%d,"value":%d.5}')
    :format(sent % 50, sent, sent % 97)
  return form:format(word(), word(), word(), word(), #body, body)
end

function response(status)
  answered = answered + 1
  if status == 200 then stored = stored + 1 end
  if answered == total then
    print("stored " .. stored)
    os.exit(0)
  end
end
"""


def message(n: int) -> bytes:
    return b'{"device":"pump-%02d","n":%d,"value":%d.5}' % (n % 50, n, n % 97)


@contextlib.contextmanager
def running(*command: str, cwd: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        (folder / "p.json").write_text(json.dumps(POLICY))
        yield folder


@contextlib.contextmanager
def serving_in(
    folder: Path, binary: str, *flags: str
) -> Iterator[tuple[int, str, Path]]:
    """Gives the process id, the ready line and the database of a service."""
    with running(binary, "serve", "p.json", *flags, cwd=folder) as process:
        assert process.stdout
        ready = process.stdout.readline().decode()
        assert ready.startswith("ready"), "the service did not start"
        yield process.pid, ready, folder / "rowcast-data" / "d.db"


@contextlib.contextmanager
def serving(binary: str, *flags: str) -> Iterator[tuple[int, str, Path]]:
    with project() as folder, serving_in(folder, binary, *flags) as service:
        yield service


@contextlib.contextmanager
def broker(more_settings: str = "") -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        settings = f"listener {port} 127.0.0.1\nallow_anonymous true\n"
        Path(name, "conf").write_text(settings + more_settings)
        with running("mosquitto", "-c", "conf", cwd=Path(name)):
            time.sleep(0.5)
            yield port


def counter(database: Path) -> Callable[[], int]:
    connections: list[sqlite3.Connection] = []

    def count() -> int:
        if not connections and database.exists():
            connections.append(sqlite3.connect(database))
        with contextlib.suppress(sqlite3.OperationalError, IndexError):
            [last] = connections[0].execute("SELECT max(rowid) FROM t").fetchone()
            return int(last or 0)
        return 0

    return count


def connected(port: int) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", port))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client


def publisher(port: int) -> socket.socket:
    client = connected(port)
    client.sendall(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0")
    client.recv(4)
    return client


def packet(n: int) -> bytes:
    body = b"\0\x01t" + (n % 65_535 + 1).to_bytes(2, "big") + message(n)
    return bytes([0x32, len(body)]) + body


def publish(port: int, total: int, arrived: Callable[[], int]) -> float:
    """Gives the messages a second that arrive at QoS 1."""
    burst = b"".join(map(packet, range(BURST)))
    with publisher(port) as client:
        sent, before, started = 0, arrived(), time.perf_counter()
        while (done := arrived() - before) < total:
            if sent < total and sent + BURST - done <= AHEAD:
                client.sendall(burst)
                sent += BURST
            else:
                time.sleep(0.0002)
            with contextlib.suppress(BlockingIOError):
                client.recv(1 << 16, socket.MSG_DONTWAIT)
        return total / (time.perf_counter() - started)


def peer_rate(total: int) -> float:
    with broker() as port, tempfile.TemporaryFile() as out:
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), "-q", "1"]
        with subprocess.Popen([*command, "-t", "t", "-F", "x"], stdout=out) as peer:
            time.sleep(0.5)
            rate = publish(port, total, lambda: os.fstat(out.fileno()).st_size // 2)
            peer.terminate()
            return rate


def own_rate(binary: str, total: int) -> float:
    with (
        broker() as port,
        serving(binary, "--mqtt", f"127.0.0.1:{port}") as (_, _, database),
    ):
        return publish(port, total, counter(database))


def enqueue(port: int, total: int) -> None:
    """Returns when the broker has all the messages."""
    with publisher(port) as client, client.makefile("rb") as replies:
        for start in range(0, total, BURST):
            numbers = range(start, min(start + BURST, total))
            client.sendall(b"".join(map(packet, numbers)))
            assert len(replies.read(4 * len(numbers))) == 4 * len(numbers)


def peer_backlog_rate(total: int) -> float:
    with broker(NO_QUEUE_LIMIT) as port:
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), "-q", "1"]
        command += ["-t", "t", "--disable-clean-session", "--id", "peer"]
        subprocess.run([*command, "-E"], check=True)
        enqueue(port, total)
        started = time.perf_counter()
        command += ["-C", str(total)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return total / (time.perf_counter() - started)


def own_backlog_rate(binary: str, total: int) -> float:
    with broker(NO_QUEUE_LIMIT) as port, project() as folder:
        flags = "--mqtt", f"127.0.0.1:{port}"
        with serving_in(folder, binary, *flags) as (_, _, database):
            count = counter(database)
        enqueue(port, total)
        started = time.perf_counter()
        with serving_in(folder, binary, *flags):
            while count() < total:
                assert time.perf_counter() - started < patience(total), count()
                time.sleep(0.005)
            rate = total / (time.perf_counter() - started)
        assert count() == total
        return rate


def patience(total: int) -> int:
    """Gives the seconds after which so many messages are taken to be stuck."""
    return 60 + total // 1000


def post_with_keys(ready: str, database: Path, total: int) -> float:
    """Gives the requests a second that are stored, each with one message and a new key."""
    count = counter(database)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(KEYED_REQUESTS)
        script.flush()
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{patience(total)}"]
        command += ["-s", script.name, ready.rsplit("=", 1)[1].strip()]
        command += ["--", str(total), str(secrets.randbits(48))]
        before, started = count(), time.perf_counter()
        output = subprocess.check_output(command, text=True)
        seconds = time.perf_counter() - started
    assert f"stored {total}" in output.splitlines(), output
    assert count() - before == total, f"{count() - before} rows for {total} replies"
    return total / seconds


def keyed_rate(binary: str, total: int) -> float:
    with serving(binary, "--http", "0") as (_, ready, database):
        return post_with_keys(ready, database, total)


def http_rate(binary: str, total: int) -> float:
    head = b"POST /t HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    request = head % len(message(1)) + message(1)
    with serving(binary, "--http", "0") as (_, ready, database), select.epoll() as poll:
        clients = [connected(int(ready.rsplit(":", 1)[1])) for _ in range(CONNECTIONS)]
        started, sent, answered = time.perf_counter(), CONNECTIONS, 0
        for client in clients:
            poll.register(client, select.EPOLLIN)
            client.sendall(request)
        while answered < total:
            for descriptor, _ in poll.poll():
                assert os.read(descriptor, 4096).startswith(b"HTTP/1.1 200")
                answered += 1
                if sent < total:
                    sent += 1
                    os.write(descriptor, request)
        rate = total / (time.perf_counter() - started)
        assert counter(database)() == total
        return rate


def mebibytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def watch_memory(
    name: str, pid: int, database: Path, send: Callable[[], float]
) -> None:
    """Prints the size and the rate after each part of a long run."""
    samples = [(send(), mebibytes(pid, "VmRSS")) for _ in range(SAMPLES)]
    sizes = ", ".join(f"{size:.0f}" for _, size in samples)
    rates = ", ".join(f"{rate:,.0f}" for rate, _ in samples)
    rows, peak = counter(database)(), mebibytes(pid, "VmHWM")
    print(f"{name}, MiB over {rows:,} messages: {sizes}; peak {peak:.0f}")
    print(f"{name}, a second along them: {rates}")


def keyed_endurance(binary: str, total: int) -> None:
    with serving(binary, "--http", "0") as (pid, ready, database):
        send = functools.partial(post_with_keys, ready, database, total // SAMPLES)
        watch_memory("HTTP with keys", pid, database, send)


def endurance(binary: str, total: int) -> None:
    with (
        broker() as port,
        serving(binary, "--mqtt", f"127.0.0.1:{port}") as (pid, _, database),
    ):
        count, delays = counter(database), []
        send = functools.partial(publish, port, total // SAMPLES, count)
        watch_memory("MQTT", pid, database, send)
        with publisher(port) as client:
            for _ in range(30):
                time.sleep(0.07)
                before, started = count(), time.perf_counter()
                client.sendall(packet(0))
                while count() == before:
                    time.sleep(0.0002)
                delays.append(1000 * (time.perf_counter() - started))
        median = statistics.median(delays)
        print(f"a lone message, ms: median {median:.1f}, worst {max(delays):.1f}")
        used = cpu_seconds(pid)
        time.sleep(5)
        print(f"idle: {(cpu_seconds(pid) - used) / 5:.2%} of a core")


def compare(name: str, pairs: list[tuple[float, float]]) -> None:
    own, peer = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    print(f"{name}, a second: {own:,.0f}; mosquitto_sub {peer:,.0f}; {own / peer:.0%}")


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def main() -> None:
    names = ["mqtt", "backlog", "http", "keys", "mqtt-memory", "keys-memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--messages", type=int, default=150_000, help="for each rate")
    parser.add_argument("--endurance", type=int, default=5_000_000, metavar="MESSAGES")
    arguments = parser.parse_args()
    binary, runs = str(arguments.binary.resolve()), range(arguments.runs)
    parts, total = arguments.parts, round_up(arguments.messages, BURST)
    many = round_up(arguments.endurance, SAMPLES * BURST)
    if "mqtt" in parts:
        compare("MQTT", [(own_rate(binary, total), peer_rate(total)) for _ in runs])
    if "backlog" in parts:
        pairs = [
            (own_backlog_rate(binary, total), peer_backlog_rate(total)) for _ in runs
        ]
        compare("MQTT from a backlog", pairs)
    if "http" in parts:
        rate = statistics.median(http_rate(binary, total) for _ in runs)
        print(f"HTTP over {CONNECTIONS} connections, a second: {rate:,.0f}")
    if "keys" in parts:
        rate = statistics.median(keyed_rate(binary, total) for _ in runs)
        print(f"HTTP with keys over {CONNECTIONS} connections, a second: {rate:,.0f}")
    if "mqtt-memory" in parts:
        endurance(binary, many)
    if "keys-memory" in parts:
        keyed_endurance(binary, many)


if __name__ == "__main__":
    main()
