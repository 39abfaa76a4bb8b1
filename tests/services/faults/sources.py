"""Where live messages come from. No sender repeats one, except under its HTTP key."""

import contextlib
import http.client
import json
import queue
import random
import socket
import threading
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import ExitStack

import confluent_kafka

from .proxy import Proxy
from .servers import HOST, PATIENCE, Failure, free_port, kafka


class Source(ABC):
    flags: list[str]
    link: Proxy
    restart_delay = 0.0

    @abstractmethod
    def send(self, payloads: list[bytes]) -> None:
        """Hands messages over, whether rowcast is there or not."""

    @abstractmethod
    def is_done(self) -> bool:
        """Gives whether all that was sent is acknowledged to its sender."""


class Mqtt(Source):
    """Publishes at QoS 1, past the proxy."""

    def __init__(self, stack: ExitStack, port: int, topic: str) -> None:
        self.link = stack.enter_context(Proxy(port))
        self.flags = ["--mqtt", f"mqtt://{HOST}:{self.link.port}", "--subscribe", topic]
        self._topic = len(topic).to_bytes(2) + topic.encode()
        self._socket = stack.enter_context(
            socket.create_connection((HOST, port), PATIENCE)
        )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = stack.enter_context(self._socket.makefile("rb"))
        self._socket.sendall(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01p")
        if self._replies.read(4) != b"\x20\x02\0\0":
            raise Failure("the broker refused the publisher")
        self._sent = self._acknowledged = 0

    def send(self, payloads: list[bytes]) -> None:
        packets = bytearray()
        for payload in payloads:
            body = self._topic + (self._sent % 65_535 + 1).to_bytes(2) + payload
            assert len(body) < 128, "the length must fit in one byte"
            packets += bytes([0x32, len(body)]) + body
            self._sent += 1
        self._socket.sendall(packets)
        self._await_all_but(5000)

    def is_done(self) -> bool:
        self._await_all_but(0)
        return True

    def _await_all_but(self, open_ones: int) -> None:
        while self._sent - self._acknowledged > open_ones:
            if self._replies.read(4)[:2] != b"\x40\x02":
                raise Failure("the broker did not acknowledge a message")
            self._acknowledged += 1


class Http(Source):
    """Sends each request with one key until it gets a 200."""

    CONNECTIONS = 8

    def __init__(self, stack: ExitStack, chance: random.Random) -> None:
        port = free_port()
        self.link = stack.enter_context(Proxy(port))
        self.flags = ["--http", str(port)]
        self._chance = chance
        self._requests: queue.Queue[list[bytes]] = queue.Queue()
        self._wrong: list[str] = []
        self._ended = threading.Event()
        for _ in range(self.CONNECTIONS):
            client = threading.Thread(target=self._work, daemon=True)
            client.start()
            stack.callback(client.join)
        stack.callback(self._ended.set)

    def send(self, payloads: list[bytes]) -> None:
        while payloads:
            size = 1 if self._chance.random() < 0.7 else self._chance.randint(2, 100)
            self._requests.put(payloads[:size])
            payloads = payloads[size:]

    def is_done(self) -> bool:
        done = not self._requests.unfinished_tasks
        if self._wrong:
            raise Failure(f"{len(self._wrong)} wrong replies, as {self._wrong[0]}")
        return done

    def _work(self) -> None:
        connection = http.client.HTTPConnection(HOST, self.link.port, timeout=15)
        with contextlib.closing(connection):
            while not self._ended.is_set():
                with contextlib.suppress(queue.Empty):
                    self._post(connection, self._requests.get(timeout=0.1))
                    self._requests.task_done()

    def _post(self, connection: http.client.HTTPConnection, batch: list[bytes]) -> None:
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        while not self._ended.is_set():
            try:
                connection.request("POST", "/plant", b"\n".join(batch), headers)
                reply = connection.getresponse()
                status, body = reply.status, reply.read()
            except (OSError, http.client.HTTPException):
                connection.close()
            else:
                # 409 is the usual answer while the first try is still being stored.
                if status not in (409, 503):
                    if status != 200 or json.loads(body)["messages"] != len(batch):
                        self._wrong.append(
                            f"{status} {body!r} to {len(batch)} messages"
                        )
                    return
            time.sleep(0.02)


class Kafka(Source):
    """Produces past the proxy, each burst to the next partition."""

    # Any sooner, the mock makes the killed member the leader, and joining takes longer.
    restart_delay = 0.6
    TOPIC = "plant"
    # The mock keeps only the last 5 MiB of each.
    PARTITIONS = 12
    OPTIONS = (
        # A restart gets no partitions until the killed member's session is over.
        # With 1000 or less, the mock may end the session of a member that is joining.
        "session.timeout.ms=1500",
        "heartbeat.interval.ms=100",
        # It sleeps through all of this wait, even if a message comes.
        "fetch.wait.max.ms=10",
        "reconnect.backoff.max.ms=200",
    )

    def __init__(self, stack: ExitStack) -> None:
        port = stack.enter_context(kafka(self.TOPIC, self.PARTITIONS))
        self._producer = confluent_kafka.Producer(
            {"bootstrap.servers": f"{HOST}:{port}", "linger.ms": 2, "retries": 0}
        )
        stack.callback(self._producer.close)
        self.link = stack.enter_context(Proxy(port))
        # A client goes to the address that the broker gives as its own.
        own, linked = (HOST.encode() + n.to_bytes(4) for n in (port, self.link.port))
        self.link.edit_reply = lambda chunk: chunk.replace(own, linked)
        self.flags = ["--kafka", f"{HOST}:{self.link.port}"]
        self.flags += ["--subscribe", self.TOPIC]
        self.flags += [f"--kafka-option={option}" for option in self.OPTIONS]
        self._bursts = 0

    def send(self, payloads: list[bytes]) -> None:
        self._bursts += 1
        for payload in payloads:
            self._producer.produce(
                self.TOPIC,
                payload,
                partition=self._bursts % self.PARTITIONS,
                on_delivery=self._delivered,
            )
        self._producer.poll(0)

    def is_done(self) -> bool:
        return not self._producer.flush(0.1)

    @staticmethod
    def _delivered(error: object, _message: object) -> None:
        if error:
            raise Failure(f"the mock cluster refused a message: {error}")
