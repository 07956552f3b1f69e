"""Works out whether a tool that raised may have acted all the same.

A tool may use any library, so errors are recognised by their names and by the HTTP status that they carry.
"""

import dis
import re
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from traceback import walk_tb
from typing import Any

from headrace.errors import status_leaves_doubt
from headrace.tools.toolbox import PACKAGE_PREFIX

_NEVER_CONNECTED = re.compile(
    r"ConnectionRefused|Connect(ion)?Timeout|ConnectError|ConnectorError|NewConnection|PoolTimeout"
    r"|gaierror|NameResolution|CertVerification|EndpointConnection"
)
_ANSWER_LOST = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded|Connection(Error|Reset|Aborted|Closed|Lost|DoesNotExist)|Disconnect|BrokenPipe"
    r"|IncompleteRead|ProtocolError|(Read|Write|Payload|ChunkedEncoding|ClientOS|SSLEOF)Error|BadStatusLine"
)
_SENDS = frozenset(
    {"socket.connect", "socket.sendto", "http.client.send", "smtplib.send", "subprocess.Popen", "os.system"}
)
"""The audit events by which Python shows that a program reaches beyond itself."""
_traffic: ContextVar["Traffic | None"] = ContextVar("traffic", default=None)


class Traffic:
    """Notices whether the code inside its `with` block reaches beyond the process."""

    was_seen = False

    def __enter__(self) -> "Traffic":
        _listen()
        self._token = _traffic.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _traffic.reset(self._token)


def may_have_acted(error: BaseException, traffic: Traffic) -> bool:
    if has_lost_answer(error):
        return True
    if _is_deliberate(error):  # The tool's own verdict, such as "no such order".
        return False
    statuses = [(status, response) for response in _responses_in_hand(error) if (status := _status(response))]
    if any(status < 400 and _method(response) not in ("GET", "HEAD") for status, response in statuses):
        return True
    was_refused = any(_is_named(each, _NEVER_CONNECTED) or _status(each) for each in _chain(error))
    return traffic.was_seen and not was_refused and not statuses


def has_lost_answer(error: BaseException) -> bool:
    """Whether it comes from a timeout, a lost connection, or an answer that does not say what was done."""
    return _is_lost(error, set()) or any(map(_leaves_doubt, _responses_in_hand(error)))


def _is_lost(error: BaseException, seen: set[BaseException]) -> bool:
    """An error that only wraps a failure to connect is harmless, whatever it is called."""
    if _is_named(error, _NEVER_CONNECTED):
        return False
    seen.add(error)
    if _leaves_doubt(error) or any(_is_lost(each, seen) for each in _causes(error) if each not in seen):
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
    """Whether it comes from a `raise` in the project's own code."""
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


def _responses_in_hand(error: BaseException) -> list[Any]:
    """A tool often looks at the status itself, and raises an error that does not carry it."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__) if _is_project_code(frame))
    values = (value for frame in frames for value in frame.f_locals.values())
    return [value for value in values if type(value).__name__.endswith("Response")]


def _status(holder: object) -> int | None:
    for place in (holder, _attribute(holder, "response")):
        for name in ("status_code", "status", "http_status"):
            if isinstance(status := _attribute(place, name), int) and 100 <= status < 600:
                return status
    return None


def _leaves_doubt(holder: object) -> bool:
    headers = _attribute(holder, "headers") or _attribute(_attribute(holder, "response"), "headers") or ()
    has_retry_after = any(str(name).lower() == "retry-after" for name in headers)
    return status_leaves_doubt(_status(holder) or 0, has_retry_after=has_retry_after)


def _method(response: object) -> object:
    of_request = _attribute(_attribute(response, "request"), "method")
    return of_request or _attribute(response, "method") or _attribute(response, "_method")


def _attribute(holder: object, name: str) -> Any:
    with suppress(Exception):  # Some are properties that raise when they have no value.
        return getattr(holder, name)
    return None


@cache
def _listen() -> None:
    def hear(event: str, _: object) -> None:
        if event in _SENDS and (traffic := _traffic.get()):
            traffic.was_seen = True

    sys.addaudithook(hear)
