"""When the engine tries a model call again. No other layer retries: the providers' libraries have theirs off."""

from headrace.common.errors import HeadraceError
from headrace.config.policies import EffectPolicy, Retry

DEFAULT_POLICY = EffectPolicy.model_construct(retry=Retry.model_construct(attempts=4, backoff=0.5))
LONGEST_PAUSE = 60


def is_retried_by_default(error: HeadraceError) -> bool:
    """A caller may be waiting, so only a node's own `retry` waits long, or repeats a call that ran out of time."""
    return error.transient and not error.cut_off and (error.retry_after or 0) <= LONGEST_PAUSE
