"""Tries a list of models in order, within one call, and gives a model that is down some rest."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelTry, Reply
from headrace.llm.providers.call import Call

REST_SECONDS = 60
LONGEST_REST = 3600
PATIENCE_SECONDS = 120
"""The default wait for the next part of a reply, while another model is left to try."""
_MEANS_DOWN = ("model_unavailable", "model_rate_limit", "model_auth", "timeout")
_Use = tuple[str, float | None]
"""A model, and the timeout with which it is called. One that is too slow for one node may be fine for another."""


class Fallback:
    def __init__(self) -> None:
        self._resting_until: dict[_Use, float] = {}

    async def complete(
        self, names: list[str], call: Call, ask: Callable[[str, Call], Awaitable[Reply]]
    ) -> Reply:
        """Ask each model until one answers. Those that rest come last, so they are asked only if all others fail."""
        now, timeout = time.monotonic(), call.request.timeout
        resting = [name for name in names if self._resting_until.get((name, timeout), 0) > now]
        order = [name for name in names if name not in resting] + resting
        tried: list[ModelTry] = []
        errors: list[HeadraceError] = []
        for name in order:
            patience = PATIENCE_SECONDS if len(tried) + 1 < len(order) else None
            attempt, started = replace(call, patience=patience), time.monotonic()
            # One call finds out whether it is back, and the others do not wait.
            if (use := (name, timeout)) in self._resting_until:
                self._rest(use, REST_SECONDS)
            try:
                reply = await ask(name, attempt)
            except HeadraceError as error:
                errors.append(error)
                tried.append(_record(name, attempt, started) | {"error": error.message})
                if error.code in _MEANS_DOWN or error.details.get("providerStatus") == 404:
                    self._rest(use, min(max(error.retry_after or 0, REST_SECONDS), LONGEST_REST))
                else:
                    self._resting_until.pop(use, None)
                if _is_about_the_conversation(error):
                    error.details["tried"] = tried
                    raise
                call.on_reset()
            else:
                self._resting_until.pop(use, None)
                passed_over = [each for each in names[: names.index(name)] if each in resting]
                skipped: list[ModelTry] = [
                    {"model": each, "resting": True}
                    for each in passed_over
                    if each not in order[: len(tried)]
                ]
                return {**reply, "tried": [*skipped, *tried, _record(name, attempt, started)]}
        raise _all_failed(errors, tried)

    def _rest(self, use: _Use, seconds: float) -> None:
        now = time.monotonic()
        if use not in self._resting_until:  # A tool may name any model, so old entries must go.
            self._resting_until = {
                each: end for each, end in self._resting_until.items() if end > now - LONGEST_REST
            }
        self._resting_until[use] = now + seconds


def _is_about_the_conversation(error: HeadraceError) -> bool:
    """A history that is too long is compacted instead, and a safety filter or a token limit is not worked around."""
    return error.code == "context_overflow" or bool(error.details.get("stopReason"))


def _record(name: str, call: Call, started: float) -> ModelTry:
    record: ModelTry = {
        "model": name,
        "seconds": round(time.monotonic() - started, 6),
        "deadline": call.deadline,
    }
    if call.usage:
        record["tokens"] = call.usage["total_tokens"]
    if call.cost is not None:
        record["cost"] = call.cost
    return record


def _all_failed(errors: list[HeadraceError], tried: list[ModelTry]) -> HeadraceError:
    """The error has the code and the pause of the model that is most worth another attempt."""
    best = min(errors, key=lambda error: (not error.transient, error.cut_off, error.retry_after or 0))
    causes = " ".join(f"{each['model']}: {each['error']}" for each in tried)
    failure = HeadraceError(best.code, f"No model answered. {causes}", tried=tried)
    failure.transient, failure.cut_off, failure.retry_after = best.transient, best.cut_off, best.retry_after
    return failure
