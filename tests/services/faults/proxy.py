"""A link that can be dropped, and that sees how far the messages have come."""

import asyncio
import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import Self

from .messages import NUMBER
from .servers import HOST, free_port


class Proxy:
    def __init__(self, target: int) -> None:
        self.target, self.port = target, free_port()
        self.edit_reply: Callable[[bytes], bytes] = lambda chunk: chunk
        # The highest message number, and the count of chunks, that have passed.
        self.highest = -1
        self.chunks = 0
        self.was_cut = threading.Event()
        self._fuse: int | None = None
        self._ends: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        listening = asyncio.start_server(self._join, HOST, self.port)
        self._server = self._loop.run_until_complete(listening)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut_after(self, chunks: int) -> None:
        """Passes so many more chunks, then loses one and resets every connection.

        So a cut always costs a request or a reply, and never finds the link idle.
        """
        self.was_cut.clear()
        self._fuse = self.chunks + chunks

    def spare(self) -> None:
        self._fuse = None

    async def _close(self) -> None:
        self._server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            self._reset(*self._ends)
            await asyncio.wait(tasks, timeout=0.1)

    def _reset(self, *ends: asyncio.StreamWriter) -> None:
        for end in ends:
            with contextlib.suppress(OSError):
                end.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            end.transport.abort()

    async def _join(
        self, requests: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        try:
            replies, server = await asyncio.open_connection(HOST, self.target)
        except OSError:
            self._reset(client)
            return
        self._ends |= {client, server}
        await asyncio.gather(
            self._carry(requests, server, lambda chunk: chunk),
            self._carry(replies, client, self.edit_reply),
        )
        self._ends -= {client, server}

    async def _carry(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        edit: Callable[[bytes], bytes],
    ) -> None:
        try:
            while (chunk := await reader.read(1 << 18)) and not writer.is_closing():
                fuse = self._fuse
                if fuse is not None and self.chunks >= fuse:
                    self._fuse = None
                    self._reset(*self._ends)
                    self.was_cut.set()
                    return
                writer.write(edit(chunk))
                self.chunks += 1
                self.highest = max([self.highest, *map(int, NUMBER.findall(chunk))])
                await writer.drain()
            writer.close()
        except OSError:
            self._reset(writer)
