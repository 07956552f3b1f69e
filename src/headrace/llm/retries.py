"""When the engine retries a model call. No other layer retries, because the providers' SDKs have retries turned off."""

from headrace.common.errors import HeadraceError
from headrace.config.policies import EffectPolicy, Retry

DEFAULT_POLICY = EffectPolicy.model_construct(retry=Retry.model_construct(attempts=4, backoff=0.5))
LONGEST_PAUSE = 60


def is_retried_by_default(error: HeadraceError) -> bool:
    """Whether to retry without a `retry` setting.

    A caller may be waiting, so long waits and timed-out calls are not retried.
    """
    return error.transient and not error.cut_off and (error.retry_after or 0) <= LONGEST_PAUSE
