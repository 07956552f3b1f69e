"""Takes partitions from Temporal, and sends a heartbeat for each while it works on it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum
from temporalio.worker import Worker as TemporalWorker

from headrace.cluster.client import ClusterClient
from headrace.cluster.partition_runner import PartitionRunner
from headrace.cluster.workflow import PartitionWorkflow
from headrace.common.errors import HeadraceError

log = logging.getLogger("headrace")
_HEARTBEAT = timedelta(seconds=1)
_SHUTDOWN_SECONDS = 5
_WITHOUT_DATABASE_SECONDS = 60
"""After this long without a database, heartbeats stop, since other workers may be able to reach it."""
_HEAD_START_SECONDS = 1
"""A pause after an outage, so that workers that held partitions through it can store their actions' outcomes."""


class Worker:
    def __init__(self, client: ClusterClient, catch_up: Callable[[], Awaitable[None]]) -> None:
        self._client = client
        self._catch_up = catch_up
        self._concurrency = client.connections.settings.concurrency
        self._runners: dict[PartitionRunner, asyncio.Task[float | None]] = {}
        self._is_stopping = False

    async def start(self) -> None:
        temporal = self._client.connections.temporal
        temporal_client = await temporal.client()
        common: dict[str, Any] = {
            "activities": [self._advance],
            "max_heartbeat_throttle_interval": _HEARTBEAT,
            # Each open poll of a frozen worker can take a task and block it until its timeout.
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(1),
            "graceful_shutdown_timeout": timedelta(days=1),
        }
        self._pollers = [
            TemporalWorker(
                temporal_client,
                task_queue=temporal.partitions_queue,
                workflows=[PartitionWorkflow],
                max_cached_workflows=0,  # With a cache, a workflow would wait for one particular worker.
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                max_concurrent_activities=self._concurrency,
                **common,
            ),
            TemporalWorker(
                temporal_client, task_queue=temporal.singleton_queue, max_concurrent_activities=2, **common
            ),
        ]
        self.polling = asyncio.gather(*(each.run() for each in self._pollers))
        """This future ends early only if Temporal refuses the worker permanently."""
        self.polling.add_done_callback(self._report_end)

    async def stop(self, grace: float) -> None:
        self._is_stopping = True
        shutdown = asyncio.gather(*(each.shutdown() for each in self._pollers), self.polling)
        for runner in self._runners:
            runner.end(grace)
        await asyncio.gather(*self._runners.values(), return_exceptions=True)
        with suppress(Exception):  # Temporal may be unreachable. It then notices the shutdown by itself.
            await asyncio.wait_for(shutdown, _SHUTDOWN_SECONDS)

    def follow_deploy(self) -> None:
        for runner in self._runners:
            runner.poll_now()

    @activity.defn(name="advance")
    async def _advance(self, partition: str) -> tuple[float | None, float]:
        """Returns when the partition is due again, and `failover`, which may have changed since its workflow began."""
        await _require_current()
        failover, bus = self._client.connections.settings.failover, self._client.connections.bus
        if self._is_stopping or activity.info().heartbeat_timeout != timedelta(seconds=failover):
            return 0, failover
        if not bus.is_up or bus.seconds_unchanged < _HEAD_START_SECONDS:
            raise _try_again("The worker has no database.")
        runner = PartitionRunner(
            self._client, partition, self._catch_up, lambda: len(self._runners) >= self._concurrency
        )
        work = self._runners[runner] = asyncio.create_task(runner.work())
        work.add_done_callback(lambda _: self._forget(runner))
        # If Temporal gives up on this attempt, the runner continues until it is done or loses its lease.
        while not (await asyncio.wait([work], timeout=_HEARTBEAT.total_seconds()))[0]:
            if bus.is_up or bus.seconds_unchanged < _WITHOUT_DATABASE_SECONDS:
                activity.heartbeat()
        if work.exception():  # Its message may hold data that Temporal must not store.
            raise _try_again("The worker's log says why.")
        return work.result(), failover

    def _report_end(self, polling: asyncio.Future[Any]) -> None:
        if not polling.cancelled() and (error := polling.exception()):
            log.error("This process runs no more flows, because Temporal turned it away. %s", error)

    def _forget(self, runner: PartitionRunner) -> None:
        work = self._runners.pop(runner)
        if error := not work.cancelled() and work.exception():
            log.warning(
                "A partition was given up. %s",
                error,
                exc_info=None if isinstance(error, HeadraceError) else error,
            )


async def _require_current() -> None:
    """Refuse a stale task.

    While this process was frozen, Temporal may have given the partition to another.
    """
    task = activity.info()
    if datetime.now(UTC) - task.started_time > _HEARTBEAT:
        try:
            await activity.client().get_async_activity_handle(task_token=task.task_token).heartbeat()
        except RPCError:
            raise _try_again("The task came late.") from None


def _try_again(cause: str) -> ApplicationError:
    return ApplicationError(cause, category=ApplicationErrorCategory.BENIGN)
