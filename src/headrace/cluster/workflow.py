"""All that Temporal knows of a lane: its meaningless name, that it has work, and when it will have more."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

_AGAIN_AND_AGAIN = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2))
_AS_LONG_AS_IT_LIVES = timedelta(days=3650)
_ROUNDS = 12
"""Every workflow task replays the history, but Temporal holds back a workflow that starts afresh within a second."""


@workflow.defn(name="lane", sandboxed=False)
class LaneWorkflow:
    def __init__(self) -> None:
        self._is_called = False

    @workflow.signal
    def call(self) -> None:
        self._is_called = True

    @workflow.run
    async def run(self, lane: str, task_queue: str, failover: float) -> None:
        for _ in range(_ROUNDS):
            self._is_called = False
            due, failover = await workflow.execute_activity(
                "advance",
                lane,
                task_queue=task_queue,
                heartbeat_timeout=timedelta(seconds=failover),
                start_to_close_timeout=_AS_LONG_AS_IT_LIVES,
                retry_policy=_AGAIN_AND_AGAIN,
            )
            if due is None and not self._is_called:
                return
            if due:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_called, timeout=due)
        workflow.continue_as_new(args=(lane, task_queue, failover))
