"""Real mail servers on loopback, Dovecot for IMAP and aiosmtpd for SMTP, and the people who write through them."""

import asyncio
import email
import grp
import os
import pwd
import shutil
import socket
import tempfile
from contextlib import suppress
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult
from imapclient import IMAPClient

from tests.processes import until

ADDRESS, PASSWORD = "help@shop.example", "the password of the mailbox"
# Dovecot refuses to read mail as root, so root lends it an account. Anybody else runs it as themselves.
_ACCOUNT = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl = no
auth_failure_delay = 0
auth_username_chars =
first_valid_uid = 1
first_valid_gid = 0
mail_fsync = never
mail_max_userip_connections = 100
mail_location = maildir:{folder}/mail/%n
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
passdb {{
  driver = passwd-file
  args = {folder}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def address_of(sender):
    return f"person{sender}@customers.example" if isinstance(sender, int) else sender


def compose(sender, text, *, subject=None, after=None, verified=True, **headers):
    """A mail as it lies in the mailbox, with the headers that the receiving server has added."""
    mail, address = EmailMessage(policy.SMTP.clone(max_line_length=998)), address_of(sender)
    if verified:
        mail["Authentication-Results"] = f"mx.shop.example; dmarc=pass header.from={address.split('@')[1]}"
    mail["Received"] = "from out.customers.example by mx.shop.example with ESMTPS"
    usual = {"From": address, "To": ADDRESS, "Date": formatdate(), "Subject": subject}
    usual["Message-ID"] = make_msgid(domain="customers.example")
    if after:
        usual["In-Reply-To"] = after["Message-ID"]
        usual["References"] = f"{after['References'] or ''} {after['Message-ID']}".strip()
    for name, value in (usual | {name.replace("_", "-"): value for name, value in headers.items()}).items():
        if value is not None:
            mail[name] = value
    mail.set_content(text)
    return mail


def text_of(mail):
    return mail.get_body(("plain",)).get_content().replace("\r\n", "\n").strip()


class Dovecot:
    def __init__(self, config=""):
        self.config, self.port, self.tls_port = config, _free_port(), _free_port()
        # The path of a socket must be short, and the account must be able to reach it.
        self.folder = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.folder.chmod(0o755)
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", _ACCOUNT.pw_uid, _ACCOUNT.pw_gid)
        (self.folder / "passwords").write_text(f"{ADDRESS}:{{PLAIN}}{PASSWORD}\n")
        self._process = None

    async def start(self):
        names = {"user": _ACCOUNT.pw_name, "group": grp.getgrgid(_ACCOUNT.pw_gid).gr_name}
        config = _CONFIG.format(folder=self.folder, port=self.port, tls_port=self.tls_port, **names)
        (self.folder / "dovecot.conf").write_text(config + self.config)
        program = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "Dovecot is not installed. Run scripts/install-programs."
        self._process = await asyncio.create_subprocess_exec(
            program, "-F", "-c", self.folder / "dovecot.conf", start_new_session=True
        )
        await until(self._is_listening)

    def _is_listening(self):
        assert self._process.returncode is None, "Dovecot has stopped."
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    async def stop(self):
        if self._process and self._process.returncode is None:
            os.killpg(self._process.pid, 9)
            await self._process.wait()
            (self.folder / "run/master.pid").unlink(missing_ok=True)

    async def call(self, work):
        """Run `work(client)` in the inbox, as a person's mail program would."""

        def call():
            with IMAPClient("127.0.0.1", self.port, ssl=False, timeout=30) as client:
                client.login(ADDRESS, PASSWORD)
                client.select_folder("INBOX")
                return work(client)

        return await asyncio.to_thread(call)


class Mail:
    """Both servers. Its `handle_` methods are aiosmtpd's hooks."""

    def __init__(self, dovecot_config="", **smtp_options):
        self.dovecot, self.smtp_port, self._smtp_options = Dovecot(dovecot_config), 0, smtp_options
        self.server_url = None
        self.sent = []
        """The recipients and the mail, for each that the SMTP server has accepted."""
        self.refuse = lambda step, connection: None
        """Returns a reply in place of accepting the step MAIL, RCPT or DATA."""
        self._latest, self._delivered, self._connections = {}, [], []
        self._in_order = asyncio.Lock()

    async def __aenter__(self):
        await self.dovecot.start()
        await self.start_smtp()
        return self

    async def __aexit__(self, *_):
        await self.stop_smtp()
        await self.dovecot.stop()
        shutil.rmtree(self.dovecot.folder, ignore_errors=True)

    @property
    def settings(self):
        imap, smtp = f"imap://127.0.0.1:{self.dovecot.port}", f"smtp://127.0.0.1:{self.smtp_port}"
        # A test writes far faster than a person.
        return {
            "kind": "email",
            "address": ADDRESS,
            "imap": imap,
            "smtp": smtp,
            "password": PASSWORD,
            "loopLimit": 1000,
        }

    async def start_smtp(self, ssl=None):
        def connect():
            options = {"authenticator": self._authenticate, "auth_require_tls": False} | self._smtp_options
            self._connections.append(SMTP(self, hostname="mx.shop.example", **options))
            return self._connections[-1]

        loop = asyncio.get_running_loop()
        self._smtp = await loop.create_server(connect, "127.0.0.1", self.smtp_port, ssl=ssl)
        self.smtp_port = self._smtp.sockets[0].getsockname()[1]

    async def stop_smtp(self):
        self._smtp.close()
        for connection in self._connections:
            if connection.transport:
                connection.transport.abort()
        await asyncio.sleep(0.01)

    async def deliver(self, mail, flags=(), arrived=None):
        data = mail if isinstance(mail, bytes) else mail.as_bytes()
        async with self._in_order:
            await self.dovecot.call(lambda client: client.append("INBOX", data, flags, arrived))
        self._delivered.append(data)
        return mail

    async def write(self, sender, text):
        """Continue this person's thread."""
        mail = self._latest[address_of(sender)] = compose(
            sender, text, after=self._latest.get(address_of(sender))
        )
        return await self.deliver(mail)

    async def redeliver(self):
        if self._delivered:
            await self.deliver(self._delivered[-1])

    async def press(self, sender, label):
        lines = (line for text in reversed(self.texts(sender)) for line in text.splitlines())
        await self.write(sender, next(line for line in lines if line.endswith(f". {label}")).split(".")[0])

    def mails(self, sender):
        return [mail for recipients, mail in self.sent if address_of(sender) in recipients]

    def texts(self, sender):
        return [text_of(mail) for mail in self.mails(sender)]

    async def ask(self, mail, to=1):
        """Deliver a mail, and return the next one that this person gets."""
        before = len(self.mails(to))
        await self.deliver(mail)
        return (await until(lambda: self.mails(to)[before:], 20))[0]

    async def unread(self):
        return await self.dovecot.call(lambda client: client.search("UNSEEN"))

    def _authenticate(self, connection, session, envelope, mechanism, given):
        is_right = (given.login.decode(), given.password.decode()) == (ADDRESS, PASSWORD)
        return AuthResult(success=is_right, handled=False)

    async def handle_MAIL(self, connection, session, envelope, address, options):
        if not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.mail_from = address
        return self.refuse("MAIL", connection) or "250 OK"

    async def handle_RCPT(self, connection, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.refuse("RCPT", connection) or "250 OK"

    async def handle_DATA(self, connection, session, envelope):
        if refusal := self.refuse("DATA", connection):
            return refusal
        mail = email.message_from_bytes(envelope.content, policy=policy.default)
        self.sent.append((envelope.rcpt_tos, mail))
        self._latest[envelope.rcpt_tos[0]] = mail
        return "250 OK"
