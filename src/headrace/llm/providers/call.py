"""One call to a model: its request, its progress callbacks and its deadlines."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from headrace.common.errors import HeadraceError
from headrace.common.messages import OnSpend, OnToken, Request, Usage

PROGRESS_SECONDS = 15 * 60
"""The longest wait for the next part of a reply. A model can think for minutes before its first word. A reply
that is not streamed counts as one part.
"""
TOTAL_SECONDS = 2 * 3600
"""The longest time for a whole reply. It allows a long answer from a model that runs on a CPU."""


@dataclass
class Call:
    request: Request
    on_token: OnToken | None
    on_reset: Callable[[], None]
    on_spend: OnSpend
    patience: float | None = None
    """A shorter wait for each part of the reply than the default."""
    usage: Usage | None = None
    cost: float | None = None
    _timeout: asyncio.Timeout = field(init=False)
    _ends_at: float = field(init=False)

    @property
    def deadline(self) -> float:
        return self.request.timeout or self.patience or PROGRESS_SECONDS

    def spend(self, usage: Usage, cost: float | None) -> None:
        self.usage, self.cost = usage, cost
        self.on_spend(usage["total_tokens"], cost)

    @asynccontextmanager
    async def deadlines(self, provider: str) -> AsyncIterator[None]:
        """Apply the default deadlines for progress and for the whole reply, or else the request's own timeout."""
        self._ends_at = asyncio.get_running_loop().time() + (self.request.timeout or TOTAL_SECONDS)
        try:
            async with asyncio.timeout(self.deadline) as self._timeout:
                yield
        except TimeoutError:
            raise self._too_slow(provider) from None

    def note_progress(self) -> None:
        """Extend the progress deadline. Call this for each part of the reply, but not for a keep-alive."""
        if not self.request.timeout and not self._timeout.expired():
            self._timeout.reschedule(min(asyncio.get_running_loop().time() + self.deadline, self._ends_at))

    def _too_slow(self, provider: str) -> HeadraceError:
        if seconds := self.request.timeout:
            code, what = "timeout", f"gave no answer in time ({seconds:g} s)"
        elif self._timeout.when() == self._ends_at:
            code, what = "model_unavailable", f"did not finish its reply in {TOTAL_SECONDS / 60:g} minutes"
        else:
            code, what = "model_unavailable", f"sent no part of a reply for {self.deadline / 60:g} minutes"
        message = f'The provider "{provider}" {what}. To wait longer, set a higher "timeout" on the node.'
        return HeadraceError(code, message, transient=True, cut_off=True)
