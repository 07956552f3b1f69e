"""A partition's Temporal workflow. It knows only an opaque name, that there is work, and when more is due."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

_RETRY_FOREVER = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2))
_NO_TIMEOUT = timedelta(days=3650)
_ROUNDS = 12
"""The activities per execution.

More would lengthen the history, which every workflow task replays. Fewer would be slow, because Temporal
delays a workflow that continues as new within a second.
"""


@workflow.defn(name="lane", sandboxed=False)
class PartitionWorkflow:
    def __init__(self) -> None:
        self._is_signalled = False

    @workflow.signal(name="call")
    def signal(self) -> None:
        self._is_signalled = True

    @workflow.run
    async def run(self, partition: str, task_queue: str, failover: float) -> None:
        for _ in range(_ROUNDS):
            self._is_signalled = False
            due, failover = await workflow.execute_activity(
                "advance",
                partition,
                task_queue=task_queue,
                heartbeat_timeout=timedelta(seconds=failover),
                start_to_close_timeout=_NO_TIMEOUT,
                retry_policy=_RETRY_FOREVER,
            )
            if due is None and not self._is_signalled:
                return
            if due:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_signalled, timeout=due)
        workflow.continue_as_new(args=(partition, task_queue, failover))
