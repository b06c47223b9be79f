"""A plugin's connection to the runtime: it registers, answers calls in order, and reconnects."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import anyio
from anyio.abc import ByteStream
from google.protobuf.message import Message

from moorage_node_agent.nri import wire
from moorage_schemas._proto import nri_pb2 as nri

RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
HANDSHAKE_SECONDS = 30
REQUEST_SECONDS = 2.0  # the runtime's default
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 1.0

log = logging.getLogger(__name__)

# Takes the method, the payload and the seconds allowed. None is a method that it does not know.
Handler = Callable[[str, bytes, float], Awaitable[Message | None]]


class Refusal(Exception):
    """Raised by a handler to fail the call, and with it the creation of a container."""


class Connection:
    def __init__(
        self,
        socket: Path,
        *,
        name: str,
        index: str,
        events: Iterable[int],
        on_connect: Callable[[], None],
        handle: Handler,
        out_of_step: Callable[[], bool],
    ) -> None:
        self.problem: str | None = "not connected yet"
        """Why the runtime is not consulting the plugin, or None if it is."""
        self.connected = False
        self._socket = socket
        self._registration = nri.RegisterPluginRequest(plugin_name=name, plugin_idx=index)
        self._events = sum(1 << (event - 1) for event in events)
        self._handle = handle
        self._on_connect = on_connect
        self._out_of_step = out_of_step
        self._idle: anyio.CancelScope | None = None

    def check_step(self) -> None:
        """Reconnect if `out_of_step`, so that the runtime synchronises the plugin again.

        NRI has a call for updates at any time, but containerd 2.1 takes its two locks in the
        opposite order there, and can deadlock with the creation of a container.
        """
        if self._idle and self.problem is None and self._out_of_step():
            self._idle.cancel()

    async def run(self) -> None:
        pause = FIRST_PAUSE
        while True:
            try:
                async with await anyio.connect_unix(self._socket) as stream:
                    self.connected = True
                    self._on_connect()
                    await self._converse(stream)
                continue
            except (anyio.EndOfStream, anyio.BrokenResourceError):
                problem = "the runtime closed the connection"
            except TimeoutError:
                problem = "the runtime did not synchronise the plugin"
            except (OSError, wire.ProtocolError) as error:
                problem = getattr(error, "strerror", None) or str(error)
            finally:
                was_working, known = self.problem is None, self.problem
                self.connected, self.problem = False, known or "reconnecting"
            self.problem = f"{self._socket}: {problem}"
            if self.problem != known:
                log.warning("no NRI at %s", self.problem)
            pause = FIRST_PAUSE if was_working else min(pause * 2, LONGEST_PAUSE)
            await anyio.sleep(pause)

    async def _converse(self, stream: ByteStream) -> None:
        """Register and answer the runtime's calls, until a new synchronisation is wanted."""
        payload = self._registration.SerializeToString()
        call = wire.Call(1, RUNTIME_SERVICE, "RegisterPlugin", payload)
        await stream.send(wire.encode(wire.RUNTIME_STREAM, call))
        decoder = wire.Decoder()
        while True:
            with anyio.CancelScope() as self._idle:
                self.check_step()
                with anyio.fail_after(HANDSHAKE_SECONDS if self.problem else None):
                    data = await stream.receive()
            if self._idle.cancelled_caught:
                return
            for message in decoder.feed(data):
                if isinstance(message, wire.Call):
                    await stream.send(wire.encode(wire.PLUGIN_STREAM, await self._answer(message)))
                elif message.code != wire.OK:
                    raise wire.ProtocolError(f"the runtime refused the plugin: {message.error}")

    async def _answer(self, call: wire.Call) -> wire.Reply:
        response: Message | None
        try:
            if call.method == "Configure":
                response = nri.ConfigureResponse(events=self._events)
            elif call.method == "Shutdown":
                response = nri.Empty()
            else:
                seconds = call.timeout or REQUEST_SECONDS
                response = await self._handle(call.method, call.payload, seconds)
        except Refusal as refusal:
            log.warning("refused %s: %s", call.method, refusal)
            return wire.Reply(call.id, code=wire.FAILED_PRECONDITION, error=str(refusal))
        except Exception as error:
            log.exception("cannot answer %s", call.method)
            if self.problem:  # the runtime would drop the plugin, but not hang up
                raise wire.ProtocolError(f"cannot answer {call.method}: {error}") from error
            return wire.Reply(call.id, code=wire.INTERNAL, error=f"{type(error).__name__}: {error}")
        if response is None:
            return wire.Reply(call.id, code=wire.UNIMPLEMENTED, error=f"no method {call.method}")
        if isinstance(response, nri.SynchronizeResponse) and not response.more:
            log.info("synchronised with the runtime at %s", self._socket)
            self.problem = None
        return wire.Reply(call.id, response.SerializeToString())
