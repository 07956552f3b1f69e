"""Keeps one broker connected and subscribed, for as long as the engine lives."""

import asyncio
import hashlib
import logging
import math
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import mqtt5

from headrace.common.errors import HeadraceError
from headrace.engine import effects
from headrace.engine.clock import iso
from headrace.engine.core import Engine
from headrace.integrations.mqtt.ack_queue import DEFAULT_WINDOW, WANTED_WINDOW
from headrace.integrations.mqtt.address import Address, tls_context
from headrace.integrations.mqtt.connection import Connection, describe_code
from headrace.integrations.mqtt.inbox import Inbox
from headrace.integrations.mqtt.inputs import Input
from headrace.integrations.mqtt.subscriptions import Subscriptions
from headrace.integrations.mqtt.unreleased import UnreleasedMessages

if TYPE_CHECKING:
    from ssl import SSLContext

log = logging.getLogger("headrace")
_SCOPE = "mqtt"
_ANSWER_SECONDS = 10
_RECONNECT_DELAYS = (0.1, 0.2, 0.5, 1, 1, 1, 2, 2, 2, 5)
_CATCH_UP_SECONDS = 2
_START_SECONDS = 3
_RESUBSCRIBE_SECONDS = 15


class Broker:
    """The client of one broker. Its timeouts concern the network, so they use real time and not the engine's clock."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.name = name
        self.settings = engine.settings.brokers[name]
        self.inbox = Inbox(engine, name)
        self.unreleased = UnreleasedMessages(engine, name)
        self._must_end_session = False
        self.error: str | None = None
        self.published = 0
        self.window = asyncio.Semaphore()
        """Counts how many more unacknowledged messages the broker accepts."""
        self._connection: Connection | None = None
        self._version: str | None = None
        """The protocol version that has worked. It is kept, so that a slow broker is never mistaken for an old one."""
        self._since: float | None = None
        self._is_up = asyncio.Event()
        self._is_settled = asyncio.Event()
        """Set when the subscriptions match the inputs, or when it is no use waiting for the broker any longer."""
        self._needs_update = asyncio.Event()
        self._subscriptions = Subscriptions(engine, name, self.inbox)
        self._task: asyncio.Task[None] | None = None

    def open(self) -> None:
        if self._task is None and not self._engine.is_offline:
            self._task = asyncio.create_task(self._stay_connected())

    def subscribe(self, node: Input) -> None:
        self.inbox.add(node)
        self._needs_update.set()
        if not self.error:
            self._is_settled.clear()
        self.open()

    def unsubscribe(self, node: Input) -> None:
        """Remove an input.

        The subscription ends later, so that an input which a deploy adds again loses no messages.
        """
        self.inbox.remove(node)
        self._needs_update.set()

    async def until_subscribed(self) -> None:
        """Wait briefly for the subscriptions, so that messages published just after a start or deploy are received."""
        if self._task:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_settled.wait(), _START_SECONDS)
            self._is_settled.set()

    async def connection(self) -> Connection:
        self.open()
        while self._connection is None or self._connection.loss:
            self._is_up.clear()
            await self._is_up.wait()
        return self._connection

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
            await asyncio.sleep(0)  # Lets the socket close.

    def status(self) -> dict[str, Any]:
        inbox, url = self.inbox, None
        full = [
            f"The backlog of {id} is full, so no more messages are confirmed." for id in inbox.full_inputs
        ]
        error = self.error or " ".join([*self._subscriptions.faults.values(), *full]) or None
        try:
            url = str(Address.of(self.settings, self._engine.secrets))
        except HeadraceError as fault:
            error = fault.message
        connection = self._connection if self._since else None
        return {
            "name": self.name,
            "url": url,
            "connected": connection is not None,
            "healthy": connection is not None and not self._subscriptions.failed and not full,
            "error": self._engine.secrets.scrub(error),
            "since": self._since and iso(self._since),
            "version": connection and connection.version,
            "subscriptions": sorted({filter for filter, _ in self._subscriptions.by_input.values()}),
            "failedSubscriptions": sorted(self._subscriptions.failed),
            "received": inbox.received,
            "waiting": inbox.consumers.waiting,
            "dropped": inbox.dropped.total(),
            "droppedByBroker": inbox.dropped["broker"],
            "published": self.published,
        }

    async def _stay_connected(self) -> None:
        failures = 0
        while True:
            began = self._engine.clock.now()
            try:
                await self._serve(await self._connect(await self._client_id()))
            except Exception as error:
                reason = _explain(error)
                if reason != self.error:
                    log.warning('Broker "%s" is not connected: %s', self.name, reason)
                self.error = reason
                self._is_settled.set()
            was_steady = self._engine.clock.now() - began > _RECONNECT_DELAYS[-1]
            failures = 0 if was_steady else failures + 1
            await asyncio.sleep(_RECONNECT_DELAYS[min(failures, len(_RECONNECT_DELAYS) - 1)])

    async def probe(self) -> str:
        """Log in and leave, with a new client id and no session. Returns the protocol's version."""
        try:
            connection = await self._connect(f"headraceprobe{os.urandom(5).hex()}", keeps_session=False)
        except OSError as error:
            code = "refused" if isinstance(error, _RefusedError) else "connection_failed"
            raise HeadraceError(code, _explain(error)) from None
        connection.close()
        return connection.version

    async def _connect(self, client_id: str, *, keeps_session: bool = True) -> Connection:
        settings, engine = self.settings, self._engine
        address = Address.of(settings, engine.secrets)
        tls = tls_context(settings.tls, engine.secrets, engine.root) if address.is_secure else None
        connect_packet = partial(
            mqtt5.ConnectPacket,
            client_id,
            username=address.username,
            password=address.password.encode() if address.password else None,
            keep_alive=int(settings.keep_alive),
            receive_max=WANTED_WINDOW,
        )
        clean = connect_packet(clean_start=True)
        packet = (
            connect_packet(session_expiry_interval=int(settings.session_expiry)) if keeps_session else clean
        )

        version = address.version or self._version
        if self._must_end_session:
            (await self._handshake(address, tls, clean, version or "5")).close()
            self._must_end_session = False
        try:
            connection = await self._handshake(address, tls, packet, version or "5")
        except _WrongVersionError:
            if version:
                raise
            connection = await self._handshake(address, tls, packet, "3.1.1")
        self._version = connection.version
        return connection

    async def _handshake(
        self, address: Address, tls: "SSLContext | None", connect_packet: mqtt5.ConnectPacket, version: str
    ) -> Connection:
        connecting = asyncio.get_running_loop().create_connection(
            lambda: Connection(version, self.inbox), address.host, address.port, ssl=tls
        )
        async with asyncio.timeout(_ANSWER_SECONDS):
            _, connection = await connecting
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                code = (await connection.ask(0, connect_packet)).reason_code
        except BaseException as error:
            connection.abort("it gave no answer")
            if isinstance(error, ConnectionError | TimeoutError):
                raise _WrongVersionError(_explain(error)) from None
            raise
        if code.value:
            connection.abort("it refused")
            is_version = code == mqtt5.ConnAckReasonCode.UNSUPPORTED_PROTOCOL_VERSION
            raise (_WrongVersionError if is_version else _RefusedError)(f"it refused: {describe_code(code)}")
        return connection

    async def _client_id(self) -> str:
        """The MQTT client id.

        A shadow server derives its own from its state, so it never takes over the real server's session.
        """
        engine = self._engine
        if self.settings.client_id and effects.Stage.STUB not in engine.middleware:
            return engine.secrets.expand(self.settings.client_id)
        if not engine.state.get(_SCOPE, "identity"):
            engine.state.set(_SCOPE, "identity", os.urandom(16).hex())
        identity = f"{engine.state.get(_SCOPE, 'identity')}/{self.name}"
        await engine.journal.commit()
        # Every broker accepts an id of 23 characters.
        return "headrace" + hashlib.sha256(identity.encode()).hexdigest()[:15]

    async def _serve(self, connection: Connection) -> None:
        self._subscriptions = Subscriptions(self._engine, self.name, self.inbox)
        connection.on_loss = self._needs_update.set
        watching = asyncio.create_task(self._keep_alive(connection))
        probing = asyncio.create_task(
            self.inbox.drop_detector.probe_after_bursts(connection, self.inbox.inputs_for)
        )
        try:
            self.window = asyncio.Semaphore(await self._free_slots(connection))
            self._connection = connection
            await self._subscriptions.update(connection)
            self._is_up.set()
            await self._catch_up(connection)
            if self.error:
                log.info('Broker "%s" is connected.', self.name)
            self.error, self._since = None, self._engine.clock.now()
            while not connection.loss:
                if not self._needs_update.is_set():
                    self._is_settled.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RESUBSCRIBE_SECONDS if self._subscriptions.failed else None):
                        await self._needs_update.wait()
                self._needs_update.clear()
                await self._subscriptions.update(connection)
            raise ConnectionError(connection.loss)
        finally:
            watching.cancel()
            probing.cancel()
            connection.close()
            self._connection = self._since = None

    async def _free_slots(self, connection: Connection) -> int:
        """How many more messages the broker's window holds.

        If it is full, the broker refuses messages, or in 3.1.1 acknowledges and drops them.
        """
        stated = connection.connack.receive_max  # Some brokers state no limit but still have one.
        async with asyncio.timeout(_ANSWER_SECONDS):
            free = (DEFAULT_WINDOW if stated == 65535 else stated) - await self.unreleased.resume(connection)
        if free > 0:
            return free
        await self._catch_up(connection)
        # A CLI command must not discard the server's messages.
        self._must_end_session = self._engine.is_serving
        raise ConnectionError("its session is full of expired QoS 2 messages, so the server starts a new one")

    async def _catch_up(self, connection: Connection) -> None:
        """Receive the messages that the broker kept while Headrace was offline.

        MQTT does not mark them, so every message counts as old until a round trip brings no new one.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self.inbox.is_catching_up:
                    before = self.inbox.acknowledged
                    self.inbox.acks.flush()
                    await self._engine.journal.commit()
                    await connection.round_trip()
                    self.inbox.is_catching_up = self.inbox.acknowledged != before
        self.inbox.is_catching_up = False

    async def _keep_alive(self, connection: Connection) -> None:
        seconds = min(connection.connack.server_keep_alive or math.inf, self.settings.keep_alive)
        while True:
            received_before = connection.bytes_received
            connection.ping()  # Ping even while reading is paused, or the broker would disconnect.
            await asyncio.sleep(seconds / 2)
            if connection.bytes_received == received_before and not connection.is_paused:
                connection.abort(f"it sent nothing for {seconds / 2:g} s")


class _RefusedError(ConnectionError):
    """The broker refused the login or the client id."""


class _WrongVersionError(ConnectionError):
    """The broker refused the protocol version, or disconnected or did not answer, as some old brokers do instead."""


class Brokers:
    def __init__(self, engine: Engine) -> None:
        self.by_name = {name: Broker(engine, name) for name in engine.settings.brokers}

    async def close(self) -> None:
        for broker in self.by_name.values():
            await broker.close()


def broker(engine: Engine, name: str) -> Broker:
    try:
        return engine.service(Brokers).by_name[name]
    except KeyError:
        raise HeadraceError("bad_broker", f'headrace.yaml has no broker "{name}".') from None


def _explain(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"It gave no answer within {_ANSWER_SECONDS} s."
    if isinstance(error, ConnectionRefusedError):
        return "Nothing is listening at its address."
    text = str(error).rstrip(".") or type(error).__name__
    return f"{text[0].upper()}{text[1:]}."
