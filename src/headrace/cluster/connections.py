"""One process's connections to the rest of the cluster."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from headrace.cluster import partitions, schema
from headrace.cluster.bus import Bus
from headrace.cluster.placement import Placement
from headrace.cluster.temporal import Temporal
from headrace.common.errors import HeadraceError
from headrace.config.cluster import ClusterSettings
from headrace.project.folder import Project
from headrace.security.secrets import Secrets
from headrace.store.postgres import Postgres
from headrace.store.schema import stored_format

log = logging.getLogger("headrace")
_REMINDERS_AT_ONCE = 200


@dataclass
class ClusterConnections:
    settings: ClusterSettings
    database: Postgres
    bus: Bus
    temporal: Temporal
    placement: Placement
    _is_temporal_up: bool = True

    @classmethod
    @asynccontextmanager
    async def open(cls, project: Project) -> AsyncIterator["ClusterConnections"]:
        settings = settings_of(project)
        async with AsyncExitStack() as stack:
            url, database = await _open_database(settings, project.secrets)
            stack.push_async_callback(database.close)
            placement, bus = await schema.prepare(url), Bus(database)
            await bus.open()
            stack.push_async_callback(bus.close)
            temporal = Temporal(settings, project.secrets, project.root, placement.name()[:12])
            yield cls(settings, database, bus, temporal, placement)

    async def deliver(self, signal: partitions.Signal) -> None:
        """Deliver a committed signal to Temporal or the current worker.

        If this fails, `remind` sends it later.
        """
        if signal.is_first:
            await self._signal(signal.partition, signal.group)
        else:
            self.bus.send(f"lane {signal.partition}")

    async def remind(self) -> None:
        while overdue := await partitions.overdue(self.database, _REMINDERS_AT_ONCE):
            await asyncio.gather(*map(self._signal, overdue))
            if not self._is_temporal_up:
                return

    async def _signal(self, partition: str, group: str | None = None) -> None:
        try:
            await self.temporal.signal(partition, group)
        except HeadraceError as error:
            if self._is_temporal_up:
                log.warning("New runs are stored, and wait until Temporal answers. %s", error.message)
            self._is_temporal_up = False
        else:
            self._is_temporal_up = True
            with suppress(HeadraceError):
                await partitions.mark_signalled(self.database, partition)


def settings_of(project: Project) -> ClusterSettings:
    project.require_settings()
    if project.settings.cluster is None:
        example = 'cluster: {database: "${env.DATABASE_URL}", temporal: "127.0.0.1:7233"}'
        raise HeadraceError("bad_settings", f"headrace.yaml names no cluster. Add: {example}")
    return project.settings.cluster


async def probe_database(project: Project) -> str:
    """Find out whether a server could use the database, without changing it."""
    _, database = await _open_database(settings_of(project), project.secrets)
    try:
        [(version, may_create, has_tables)] = await database.fetch(
            "SELECT current_setting('server_version'), has_schema_privilege(current_schema(), 'CREATE'),"
            " to_regclass('migrations') IS NOT NULL"
        )
        if not may_create:
            raise HeadraceError(
                "bad_settings", "Its user may not create tables. Grant it CREATE on the schema."
            )
        if has_tables:
            await stored_format(database)
    finally:
        await database.close()
    return f"PostgreSQL {version}."


async def probe_pgvector(project: Project) -> bool:
    """Raises if pgvector is missing or too old. Returns whether it is enabled, or the user can surely enable it."""
    _, database = await _open_database(settings_of(project), project.secrets)
    try:
        rows = await database.fetch(
            "SELECT installed_version IS NOT NULL OR current_setting('is_superuser') = 'on'"
            " FROM pg_available_extensions WHERE name = 'vector'"
            " AND string_to_array(COALESCE(installed_version, default_version), '.')::int[] >= '{0,8}'"
        )
    finally:
        await database.close()
    if not rows:
        raise HeadraceError("bad_settings", "Knowledge needs pgvector, which is missing or too old.")
    return bool(rows[0][0])


async def _open_database(settings: ClusterSettings, secrets: Secrets) -> tuple[str, Postgres]:
    try:
        url = _url(settings, secrets)
        database = Postgres(url, settings.connections)
        await database.open()
    except (HeadraceError, ValueError) as error:
        message = secrets.scrub(f"cluster.database in headrace.yaml cannot be used. {error}")
        raise HeadraceError("unavailable", message) from None
    return url, database


def _url(settings: ClusterSettings, secrets: Secrets) -> str:
    url = secrets.expand(settings.database).strip()
    parts = urlsplit(url)
    if parts.scheme not in ("postgresql", "postgres"):
        raise HeadraceError("bad_settings", "Write it as postgresql://user:password@host/name.")
    for password in (
        parts.password or "",
        *(value for name, value in parse_qsl(parts.query) if "password" in name),
    ):
        secrets.hide(password)
        secrets.hide(unquote(password))
    secrets.hide(os.environ.get("PGPASSWORD", ""))
    return url
