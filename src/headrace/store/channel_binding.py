"""Implements `channel_binding=require`, which asyncpg lacks.

Channel binding proves that the TLS peer is the server that knows the password, and not a man in the middle. A
first connection logs in with SCRAM-SHA-256-PLUS, which proves this for the certificate that it sees.
asyncpg's own connection then accepts that certificate and no other.
"""

import asyncio
import ssl
import struct
from contextlib import suppress
from typing import Any

import asyncpg
from asyncpg import connect_utils
from scramp import ScramClient, ScramException

_MECHANISM = "SCRAM-SHA-256-PLUS"
_TLS_REQUEST = struct.pack("!ii", 8, 80877103)
_PROTOCOL_3 = struct.pack("!hh", 3, 0)
_SASL, _SASL_CONTINUE, _SASL_FINAL = 10, 11, 12
_LONGEST_MESSAGE = 65536
_LEFT_TO_THE_URL = (
    *("user", "password", "passfile", "database", "ssl", "service", "servicefile", "direct_tls"),
    *("server_settings", "target_session_attrs", "krbsrvname", "gsslib"),
)


async def connect(dsn: str, *, host: Any, port: Any, timeout: float | None, **options: Any) -> Any:
    """Like `asyncpg.connect`."""
    parse = connect_utils._parse_connect_dsn_and_args  # type: ignore[attr-defined]
    addresses, login = parse(dsn=dsn, host=host, port=port, **dict.fromkeys(_LEFT_TO_THE_URL))
    if not login.ssl or any(isinstance(address, str) for address in addresses):
        raise _binding_error("it needs TLS, and the URL turns that off or names a local socket")

    async def connect_to(host: str, port: int) -> Any:
        async with asyncio.timeout(timeout):
            login.ssl.sslobject_class = ssl.SSLObject
            login.ssl.sslobject_class = _accepting_only(await _proven_certificate(host, port, login))
            return await asyncpg.connect(
                dsn, host=host, port=port, password=login.password, ssl=login.ssl, **options
            )

    for address in addresses[:-1]:
        with suppress(OSError, asyncpg.TargetServerAttributeNotMatched):
            return await connect_to(*address)
    return await connect_to(*addresses[-1])


async def _proven_certificate(host: str, port: int, login: Any) -> bytes:
    reader, writer = await asyncio.open_connection(host, port)
    try:
        if login.ssl_negotiation != "direct":
            writer.write(_TLS_REQUEST)
            if await reader.readexactly(1) != b"S":
                raise _binding_error("the server does not offer TLS")
        await writer.start_tls(login.ssl, server_hostname=host)
        tls = writer.get_extra_info("ssl_object")
        fields = {"user": login.user, "database": login.database, **(login.server_settings or {})}
        _send(writer, b"", _PROTOCOL_3 + "".join(f"{k}\0{v}\0" for k, v in fields.items()).encode() + b"\0")
        if _MECHANISM.encode() not in (await _expect(reader, _SASL)).split(b"\0"):
            raise _binding_error(f"the server does not offer {_MECHANISM}")
        scram = ScramClient([_MECHANISM], login.user, login.password or "", ("tls-server-end-point", tls))
        first = scram.get_client_first().encode()
        _send(writer, b"p", f"{_MECHANISM}\0".encode() + struct.pack("!i", len(first)) + first)
        scram.set_server_first((await _expect(reader, _SASL_CONTINUE)).decode(errors="replace"))
        _send(writer, b"p", scram.get_client_final().encode())
        scram.set_server_final((await _expect(reader, _SASL_FINAL)).decode(errors="replace"))
        certificate: bytes = tls.getpeercert(binary_form=True)
        _send(writer, b"X", b"")
        return certificate
    except (ScramException, asyncio.IncompleteReadError) as error:
        raise _binding_error(f"the server's answer is not valid ({error})") from None
    finally:
        writer.close()


def _accepting_only(certificate: bytes) -> type[ssl.SSLObject]:
    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if self.getpeercert(binary_form=True) != certificate:
                raise ssl.SSLError(
                    ssl.SSL_ERROR_SSL, str(_binding_error("the server's certificate has changed"))
                )

    return Pinned


def _send(writer: asyncio.StreamWriter, kind: bytes, body: bytes) -> None:
    writer.write(kind + struct.pack("!i", len(body) + 4) + body)


async def _expect(reader: asyncio.StreamReader, step: int) -> bytes:
    """The content of the server's next message, which must be this step of the login."""
    kind, length = struct.unpack("!ci", await reader.readexactly(5))
    body = await reader.readexactly(length - 4) if 4 <= length <= _LONGEST_MESSAGE else b""
    if kind == b"E":
        reason = next((field[1:] for field in body.split(b"\0") if field.startswith(b"M")), b"it refused")
        raise _binding_error(reason.decode(errors="replace"))
    if kind != b"R" or int.from_bytes(body[:4]) != step:
        raise _binding_error(f"the server does not ask for a password by {_MECHANISM}")
    return body[4:]


def _binding_error(reason: str) -> ConnectionError:
    return ConnectionError(f"channel_binding=require cannot be met: {reason}")
