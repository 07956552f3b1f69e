"""The connection to Temporal, and signalling it that a partition has work."""

import asyncio
from datetime import timedelta
from functools import cache
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import Priority
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, TLSConfig

from headrace.cluster.placement import SINGLETON
from headrace.cluster.workflow import PartitionWorkflow
from headrace.common.errors import HeadraceError
from headrace.config.cluster import ClusterSettings, TemporalTlsSettings
from headrace.security.secrets import Secrets

_RPC_TIMEOUT = timedelta(seconds=5)
_WORKFLOW_TASK = timedelta(seconds=3)
"""A workflow task is quick, so a short timeout is enough to recover one that went to a dead worker."""


@cache
def _runtime() -> Runtime:
    """A runtime that logs only errors. The default prints a warning for every call that it retries."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"))))


class Temporal:
    def __init__(self, settings: ClusterSettings, secrets: Secrets, root: Path, name: str) -> None:
        self._settings = settings
        self._secrets = secrets
        self._root = root
        self.partitions_queue = f"headrace-{name}"
        """Named after the database, so that any number of projects can share a namespace."""
        self.singleton_queue = f"headrace-{name}-{SINGLETON}"
        """The singleton partition has its own queue, so that it never waits behind conversations."""
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def client(self) -> Client:
        async with self._connecting:
            self._client = self._client or await self._connect()
        return self._client

    async def signal(self, partition: str, group: str | None) -> None:
        client, queue = (
            await self.client(),
            self.singleton_queue if partition == SINGLETON else self.partitions_queue,
        )
        try:
            await client.start_workflow(
                PartitionWorkflow.run,
                args=(partition, queue, self._settings.failover),
                id=f"{self.partitions_queue}-{partition}",
                task_queue=self.partitions_queue,
                start_signal="call",
                priority=Priority(fairness_key=group),
                task_timeout=_WORKFLOW_TASK,
                rpc_timeout=_RPC_TIMEOUT,
            )
        except RPCError as error:
            raise HeadraceError("unavailable", f"Temporal: {error.message}", transient=True) from error

    async def _connect(self) -> Client:
        settings, expand = self._settings.temporal, self._secrets.expand
        address, namespace = expand(settings.address).strip(), expand(settings.namespace).strip()
        api_key = self._secrets.hide(expand(settings.api_key).strip()) if settings.api_key else None
        tls = self._tls(settings.tls) if isinstance(settings.tls, TemporalTlsSettings) else settings.tls
        try:
            async with asyncio.timeout(2 * _RPC_TIMEOUT.total_seconds()):
                client = await Client.connect(
                    address, namespace=namespace, api_key=api_key, tls=tls, runtime=_runtime()
                )
                await client.workflow_service.describe_namespace(
                    DescribeNamespaceRequest(namespace=namespace)
                )
        except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
            cause = str(error) or "It gave no answer."
            message = (
                f"Temporal at {address} cannot be used. Look at cluster.temporal in headrace.yaml. {cause}"
            )
            raise HeadraceError("unavailable", message, transient=True) from error
        return client

    def _tls(self, settings: TemporalTlsSettings) -> TLSConfig:
        return TLSConfig(
            server_root_ca_cert=self._read(settings.ca),
            client_cert=self._read(settings.cert),
            client_private_key=self._read(settings.key or settings.cert),
            domain=settings.server_name and self._secrets.expand(settings.server_name),
        )

    def _read(self, path: str | None) -> bytes | None:
        try:
            return (self._root / self._secrets.expand(path)).read_bytes() if path else None
        except OSError as error:
            raise HeadraceError("bad_settings", f"cluster.temporal.tls: {error}") from None
