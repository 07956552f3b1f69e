"""Works out whether a tool that raised may have acted all the same.

A tool may use any library, so errors are recognised by their names and by the HTTP status that they carry.
"""

import dis
import re
import sys
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from headrace.common.errors import status_is_ambiguous
from headrace.tools.toolbox import PACKAGE_PREFIX
from headrace.tools.traffic import Traffic

_NEVER_CONNECTED = re.compile(
    r"ConnectionRefused|Connect(ion)?Timeout|ConnectError|ConnectorError|NewConnection|PoolTimeout"
    r"|gaierror|NameResolution|CertVerification|EndpointConnection"
)
_ANSWER_LOST = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded|Connection(Error|Reset|Aborted|Closed|Lost|DoesNotExist)|Disconnect|BrokenPipe"
    r"|IncompleteRead|ProtocolError|(Read|Write|Payload|ChunkedEncoding|ClientOS|SSLEOF)Error|BadStatusLine"
)
_ONLY_READS = ("GET", "HEAD", "OPTIONS")


def may_have_acted(error: BaseException, traffic: Traffic) -> bool:
    if _has_lost_answer(error):
        return True
    if _is_deliberate(error):
        return False
    answers = [*_chain(error), *_local_responses(error)]
    statuses = [status for each in answers if (status := _status(each)) and _method(each) not in _ONLY_READS]
    # An error status proves that one request did nothing. Earlier requests may have acted.
    return any(status < 400 for status in statuses) or traffic.actions > bool(statuses)


def _has_lost_answer(error: BaseException) -> bool:
    """Whether the error comes from a timeout, a lost connection, or an ambiguous response."""
    return _is_lost(error, set()) or any(map(_has_ambiguous_status, _local_responses(error)))


def _is_lost(error: BaseException, seen: set[BaseException]) -> bool:
    """An error that only wraps a failure to connect is harmless, whatever it is called."""
    if _is_named(error, _NEVER_CONNECTED):
        return False
    seen.add(error)
    if _has_ambiguous_status(error) or any(
        _is_lost(each, seen) for each in _causes(error) if each not in seen
    ):
        return True
    wraps_a_refusal = any(_is_named(each, _NEVER_CONNECTED) for each in _chain(error))
    return _is_named(error, _ANSWER_LOST) and not wraps_a_refusal


def _causes(error: BaseException) -> list[BaseException]:
    given = (error.__cause__, error.__context__, getattr(error, "reason", None), *error.args)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return [each for each in (*given, *members) if isinstance(each, BaseException)]


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        chain += [cause for cause in _causes(each) if cause not in chain]
    return chain


def _is_named(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.search(each.__name__) for each in type(error).__mro__)


def _is_deliberate(error: BaseException) -> bool:
    """Whether the tool itself says that it failed, as with "no such order", and passes on no other error."""
    return all(_is_raised_by_project(each) and not isinstance(each, AssertionError) for each in _chain(error))


def _is_raised_by_project(error: BaseException) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not _is_project_code(last.tb_frame):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _is_project_code(frame: Any) -> bool:
    path = frame.f_code.co_filename
    is_library = path.startswith((sys.prefix, sys.base_prefix, "<")) or "-packages" in path
    return not is_library or frame.f_globals.get("__name__", "").startswith(PACKAGE_PREFIX)


def _local_responses(error: BaseException) -> list[Any]:
    """The HTTP responses in the tool's local variables.

    A tool often raises an error that omits the status.
    """
    frames = (frame for frame, _ in walk_tb(error.__traceback__) if _is_project_code(frame))
    values = (value for frame in frames for value in frame.f_locals.values())
    return [value for value in values if type(value).__name__.endswith("Response")]


def _status(holder: object) -> int | None:
    for place in (holder, _attribute(holder, "response")):
        for name in ("status_code", "status", "http_status"):
            if isinstance(status := _attribute(place, name), int) and 100 <= status < 600:
                return status
    return None


def _has_ambiguous_status(holder: object) -> bool:
    headers = _attribute(holder, "headers") or _attribute(_attribute(holder, "response"), "headers") or ()
    has_retry_after = any(str(name).lower() == "retry-after" for name in headers)
    return status_is_ambiguous(_status(holder) or 0, has_retry_after=has_retry_after)


def _method(holder: object) -> object:
    places = (holder, _attribute(holder, "request"), _attribute(holder, "request_info"))
    found = (_attribute(place, name) for place in places for name in ("method", "_method"))
    return next(filter(None, found), None)


def _attribute(holder: object, name: str) -> Any:
    with suppress(Exception):  # Some are properties that raise when they have no value.
        return getattr(holder, name)
    return None
