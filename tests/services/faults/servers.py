"""Other makers' servers, each on loopback alone."""

import contextlib
import ctypes
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import confluent_kafka.cimpl

HOST = "127.0.0.1"
# The seconds without progress after which a cell fails.
PATIENCE = 45
# RabbitMQ's default of 10 would allow only 10 messages to a commit.
RABBITMQ_WINDOW = 200
S3_USER, S3_PASSWORD = "made-up", "made-up-secret"


class Failure(Exception):
    """A cell cannot go on."""


def wait_until(ready: Callable[[], object], what: str, pause: float = 0.01) -> None:
    deadline = time.monotonic() + PATIENCE
    while not ready():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE} s for {what}")
        time.sleep(pause)


# Below the ports of outgoing connections, which could take that of a stopped server.
_ports = iter(random.sample(range(20_000, 32_000), 12_000))


def free_port() -> int:
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise Failure("no port is free")


class Server:
    """A process that listens on a port, and can be stopped and started again."""

    def __init__(
        self,
        command: list[str],
        port: int,
        folder: Path,
        stop_with: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self.command, self.port, self.stop_with = command, port, stop_with
        self.log = folder / f"{command[0]}.log"
        self.options = {"cwd": folder, **options}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.options,
            )
        try:
            wait_until(self._listens, self.command[0])
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, self.stop_with)
        self.process.wait()

    def _listens(self) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"{self.command[0]} ended: see {self.log}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


def mosquitto(folder: Path) -> Server:
    port = free_port()
    (folder / "mosquitto.conf").write_text(
        f"listener {port} {HOST}\nallow_anonymous true\nmax_queued_messages 0\n"
    )
    return Server(["mosquitto", "-c", "mosquitto.conf"], port, folder)


@contextlib.contextmanager
def rabbitmq(folder: Path) -> Iterator[Server]:
    folder.mkdir(exist_ok=True)
    port, names, peers = free_port(), free_port(), free_port()
    (folder / "plugins").write_text("[rabbitmq_mqtt].\n")
    (folder / "rabbitmq.conf").write_text(
        "listeners.tcp = none\n"
        f"distribution.listener.interface = {HOST}\n"
        f"mqtt.listeners.tcp.default = {HOST}:{port}\n"
        f"mqtt.prefetch = {RABBITMQ_WINDOW}\n"
    )
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(names),
        # Its own epmd would outlive it.
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "faults@localhost",
        "RABBITMQ_DIST_PORT": str(peers),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
    }
    with (
        Server(["epmd"], names, folder, env=variables),
        Server(["rabbitmq-server"], port, folder, env=variables) as server,
    ):
        yield server


@contextlib.contextmanager
def kafka(topic: str, partitions: int) -> Iterator[int]:
    """Gives the port of librdkafka's mock cluster, which runs in this process.

    With `test.mock.num.brokers`, a topic has 4 partitions and a first join takes 3 s,
    which no shorter session survives. Only the C interface can change those.
    """
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)

    def call(name: str, *arguments: object, gives: Any = ctypes.c_int) -> Any:
        function = library[f"rd_kafka_{name}"]
        function.restype = gives
        return function(*arguments)

    def make(name: str, *arguments: object) -> ctypes.c_void_p:
        if not (address := call(name, *arguments, gives=ctypes.c_void_p)):
            raise Failure(f"rd_kafka_{name} failed")
        return ctypes.c_void_p(address)

    no_error_text, producer = (None, ctypes.c_size_t(0)), 0
    settings = make("conf_new")
    call("conf_set", settings, b"log_level", b"3", *no_error_text)
    owner = make("new", producer, settings, *no_error_text)
    cluster = make("mock_cluster_new", owner, 1)
    try:
        call("mock_group_initial_rebalance_delay_ms", cluster, 100)
        call("mock_topic_create", cluster, topic.encode(), partitions, 1)
        address = call("mock_cluster_bootstraps", cluster, gives=ctypes.c_char_p)
        yield int(address.rsplit(b":", 1)[1])
    finally:
        call("mock_cluster_destroy", cluster)
        call("destroy", owner)


def minio(folder: Path, data: Path) -> Server:
    port = free_port()
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": S3_USER,
        "MINIO_ROOT_PASSWORD": S3_PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = ["minio", "server", "--address", f"{HOST}:{port}", str(data)]
    return Server(command, port, folder, env=variables)


def postgres(folder: Path, tablespace: Path) -> Server:
    port, data = free_port(), folder / "postgres"
    # PostgreSQL refuses to run as root.
    user: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
    for path in data, tablespace:
        path.mkdir()
        if user:
            shutil.chown(path, "nobody")
    initdb = ["initdb", "--no-sync", "-Atrust", "-EUTF8", "--locale=C", "-Uann", "."]
    subprocess.run(initdb, cwd=data, check=True, capture_output=True, **user)
    # Only processes are killed, so what is not synced is safe.
    command = ["postgres", "-D", str(data), "-F", "-h", HOST, "-p", str(port), "-k", ""]
    return Server(command, port, folder, signal.SIGQUIT, **user)
