"""Hands a mail to an SMTP server. What a failure means depends on the step at which it happens."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiosmtplib import SMTP, SMTPException, SMTPResponseException

from headrace.common.errors import HeadraceError
from headrace.integrations.channels.mail.addresses import domain_of
from headrace.integrations.channels.mail.servers import Server

_SECONDS_BEFORE_DATA = 30
_DATA_SECONDS = 80
_QUIT_SECONDS = 2
_NEEDS_LOGIN = 530
_FAILURES = (SMTPException, OSError)


class Envelope(NamedTuple):
    sender: str
    recipient: str
    data: bytes


async def check(server: Server, sender: str) -> None:
    async with _session(server, sender):
        pass


async def send(server: Server, envelope: Envelope) -> None:
    async with _session(server, envelope.sender) as smtp:
        options = [f"SIZE={len(envelope.data)}"] if smtp.supports_extension("size") else []
        if not (envelope.sender + envelope.recipient).isascii():
            if not smtp.supports_extension("smtputf8"):
                raise HeadraceError("channel_error", f"The SMTP server {server} takes only ASCII addresses.")
            options.append("SMTPUTF8")
        is_under_way = False
        try:
            async with asyncio.timeout(_SECONDS_BEFORE_DATA):
                await smtp.mail(envelope.sender, options=options, encoding="utf-8")
                await smtp.rcpt(envelope.recipient, encoding="utf-8")
            is_under_way = True
            await smtp.data(envelope.data, timeout=_DATA_SECONDS)
        except _FAILURES as error:
            code = error.code if isinstance(error, SMTPResponseException) else 0
            if 400 <= code < 600:
                raise _failure(server, error, transient=code < 500 or code == _NEEDS_LOGIN) from error
            raise _failure(server, error, transient=not is_under_way, cut_off=is_under_way) from error


@asynccontextmanager
async def _session(server: Server, sender: str) -> AsyncIterator[SMTP]:
    smtp = SMTP(
        hostname=server.host,
        port=server.port,
        local_hostname=domain_of(sender),
        use_tls=server.begins_with_tls,
        start_tls=None if server.may_be_plain else not server.begins_with_tls,
        tls_context=await asyncio.to_thread(server.tls_context),
    )
    try:
        await _log_in(smtp, server)
        yield smtp
        with suppress(*_FAILURES):
            await smtp.quit(timeout=_QUIT_SECONDS)
    finally:
        smtp.close()


async def _log_in(smtp: SMTP, server: Server) -> None:
    """Nothing has been sent yet, and a password can be replaced, so every failure here is transient."""
    try:
        async with asyncio.timeout(_SECONDS_BEFORE_DATA):
            await smtp.connect()
            if smtp.is_ehlo_or_helo_needed:
                await smtp.ehlo()
            if server.password and smtp.supports_extension("auth"):
                await smtp.login(server.username, server.password)
    except _FAILURES as error:
        raise _failure(server, error, transient=True) from error


def _failure(server: Server, error: Exception, *, transient: bool, cut_off: bool = False) -> HeadraceError:
    if isinstance(error, SMTPResponseException):
        what = f"answered {error.code} {error.message:.300}"
    else:
        what = f"failed: {str(error) or 'it gave no answer in time.'}"
    return HeadraceError(
        "channel_error", f"The SMTP server {server} {what}", transient=transient, cut_off=cut_off
    )
