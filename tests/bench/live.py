"""Measures `rowcast serve`: python3 tests/bench/live.py target/release/rowcast

It needs Linux, and mosquitto and mosquitto_sub on PATH. Everything runs on loopback.
"""

import argparse
import contextlib
import json
import os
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
CONNECTIONS = 256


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
def serving(binary: str, *flags: str) -> Iterator[tuple[int, str, Path]]:
    """Gives the process id, the ready line and the database of a new service."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        (folder / "p.json").write_text(json.dumps(POLICY))
        with running(binary, "serve", "p.json", *flags, cwd=folder) as process:
            assert process.stdout
            ready = process.stdout.readline().decode()
            yield process.pid, ready, folder / "rowcast-data" / "d.db"


@contextlib.contextmanager
def broker() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        settings = f"listener {port} 127.0.0.1\nallow_anonymous true\n"
        Path(name, "conf").write_text(settings)
        with running("mosquitto", "-c", "conf", cwd=Path(name)):
            time.sleep(0.5)
            yield port


def counter(database: Path) -> Callable[[], int]:
    connections: list[sqlite3.Connection] = []

    def count() -> int:
        if not connections and database.exists():
            connections.append(sqlite3.connect(database))
        with contextlib.suppress(sqlite3.OperationalError, IndexError):
            return int(connections[0].execute("SELECT max(rowid) FROM t").fetchone()[0])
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
    body = b"\0\x01t" + (n + 1).to_bytes(2, "big") + message(n)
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


def endurance(binary: str, total: int) -> None:
    with (
        broker() as port,
        serving(binary, "--mqtt", f"127.0.0.1:{port}") as (pid, _, database),
    ):
        count, sizes, delays = counter(database), [], []
        for _ in range(5):
            publish(port, total // 5, count)
            sizes.append(f"{mebibytes(pid, 'VmRSS'):.0f}")
        peak = mebibytes(pid, "VmHWM")
        print(f"MiB over {count():,} messages: {', '.join(sizes)}; peak {peak:.0f}")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--endurance", type=int, default=5_001_000, metavar="MESSAGES")
    arguments = parser.parse_args()
    binary, runs = str(arguments.binary.resolve()), range(arguments.runs)
    pairs = [(own_rate(binary, 150_000), peer_rate(150_000)) for _ in runs]
    own, peer = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    print(f"MQTT, a second: {own:,.0f}; mosquitto_sub {peer:,.0f}; {own / peer:.0%}")
    rate = statistics.median(http_rate(binary, 150_000) for _ in runs)
    print(f"HTTP over {CONNECTIONS} connections, a second: {rate:,.0f}")
    endurance(binary, arguments.endurance // (5 * BURST) * 5 * BURST)


if __name__ == "__main__":
    main()
