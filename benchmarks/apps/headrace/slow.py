import time

from headrace import tool


@tool
def sleep(seconds: float) -> dict[str, float]:
    """Block, as a slow service's client does."""
    time.sleep(seconds)
    return {"seconds": seconds}


@tool
def compute(seconds: float) -> dict[str, float]:
    """Keep the interpreter busy."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
    return {"seconds": seconds}
