"""All that Temporal knows of a partition: its meaningless name, that it has work, and when it will have more."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

_RETRY_FOREVER = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2))
_NO_TIMEOUT = timedelta(days=3650)
_ROUNDS = 12
"""Every workflow task replays the history, but Temporal holds back a workflow that starts afresh within a second."""


@workflow.defn(name="lane", sandboxed=False)
class PartitionWorkflow:
    def __init__(self) -> None:
        self._is_called = False

    @workflow.signal
    def call(self) -> None:
        self._is_called = True

    @workflow.run
    async def run(self, partition: str, task_queue: str, failover: float) -> None:
        for _ in range(_ROUNDS):
            self._is_called = False
            due, failover = await workflow.execute_activity(
                "advance",
                partition,
                task_queue=task_queue,
                heartbeat_timeout=timedelta(seconds=failover),
                start_to_close_timeout=_NO_TIMEOUT,
                retry_policy=_RETRY_FOREVER,
            )
            if due is None and not self._is_called:
                return
            if due:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_called, timeout=due)
        workflow.continue_as_new(args=(partition, task_queue, failover))
