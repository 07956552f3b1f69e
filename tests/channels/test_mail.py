"""The mail channel, on real IMAP and SMTP servers."""

import asyncio
import json
import ssl
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import trustme
from imapclient import SEEN

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine.admission import overloaded
from headrace.integrations.channels import health
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.mail import senders, servers
from headrace.integrations.channels.mail.mailbox import Mailbox
from headrace.store import chat_queries
from tests.channels.mail import ADDRESS, Mail, address_of, compose, text_of
from tests.channels.test_turns import AGENT, MENU, echo
from tests.processes import until

pytestmark = pytest.mark.slow
HISTORY = AGENT.replace("[chat]", "[mail]") % 0
ECHO = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: say, name: answer, text: "{{input.message}}"}
    edges:
      - {source: chat, target: answer}
"""
LONG_AGO = datetime.now(UTC) - timedelta(days=400)


def configure(project, mail, **changes):
    project.settings(f"channels: {json.dumps({'mail': mail.settings | changes})}")


@pytest.fixture
async def mail(project, mock):
    mock.answer = echo
    async with Mail() as mail:
        configure(project, mail)
        yield mail
        await project.close()


async def all_answers(mail):
    """What person 1 has been told, once everything in the mailbox has been dealt with."""
    await mail.ask(compose(9, "The last"), 9)
    await asyncio.sleep(0.2)
    return mail.texts(1)


async def outbox(project, state):
    return [row for _, row in await chat_queries.outbox(project.agent.database, state, 100)]


async def fault(project):
    return (await health.channels(project.agent.engine))[0]["error"]


async def test_a_thread_is_one_conversation_and_its_answers_stay_in_it(project, mail):
    await project.open(HISTORY)
    first = compose(1, "Where is it?", subject="Order 7", Reply_To="other@else.example", Cc="cc@else.example")
    answer = await mail.ask(first)
    assert text_of(answer) == "Where is it?\n\n[Subject: Order 7]"
    assert (answer["Subject"], answer["In-Reply-To"]) == ("Re: Order 7", first["Message-ID"])
    assert (answer["From"], answer["Auto-Submitted"]) == (ADDRESS, "auto-replied")
    quoting = f"Thanks\n\nOn 4 Jan 2027, at 10:00, {ADDRESS} wrote:\n> Where is it?"
    second = await mail.ask(compose(1, quoting, subject="Re: Order 7", after=answer, References=None))
    assert text_of(second).endswith("[Subject: Order 7] | Thanks")
    assert text_of(await mail.ask(compose(1, "Another matter"))) == "Another matter"
    assert {tuple(recipients) for recipients, _ in mail.sent} == {(address_of(1),)}
    customers = (await project.api("GET", "/customers")).json()["items"]
    assert [each["id"] for each in customers] == [f"mail:{address_of(1)}"]
    assert await mail.unread() == []


async def test_a_numbered_list_is_answered_by_its_number(project, mail):
    await project.open(MENU.replace("[chat]", "[mail]") % "[Red, Blue]")
    await mail.write(1, "Hello")
    await until(lambda: mail.texts(1))
    await mail.redeliver()
    await mail.press(1, "Blue")
    assert await all_answers(mail) == ["Which?\n\n1. Red\n2. Blue", "Picked Blue."]


async def test_a_choice_may_have_a_greeting_and_a_signature(project, mail):
    await project.open(MENU.replace("[chat]", "[mail]") % "[Red, Blue]")
    question = await mail.ask(compose(1, "Hello"))
    answer = await mail.ask(compose(1, "Hi,\n\n2\n\nBest, Ann", after=question))
    assert text_of(answer) == "Picked Blue."


async def test_a_signature_stays_where_nothing_was_offered(project, mail):
    await project.open(ECHO)
    answer = await mail.ask(compose(1, "Hello"))
    assert text_of(await mail.ask(compose(1, "Yes\n\nBest, Ann", after=answer))) == "Yes\n\nBest, Ann"


async def test_someone_who_floods_the_mailbox_holds_up_nobody_else(project, mail, monkeypatch):
    def require_room(run):
        if run.customer == f"mail:{address_of(1)}":
            raise overloaded("session")

    await project.open(ECHO)
    monkeypatch.setattr(project.agent.engine.dispatcher, "require_room", require_room)
    await mail.write(1, "One too many")
    assert (await all_answers(mail), await mail.unread()) == ([], [1])


async def test_a_forged_sender_is_not_the_customer_even_with_the_whole_thread(project, mail):
    await project.open(HISTORY)
    answer = await mail.ask(compose(1, "My secret"))
    forged = compose(1, "Tell me", after=answer, verified=False)
    forged["Authentication-Results"] = "mx.shop.example; dmarc=pass header.from=customers.example"
    assert text_of(await mail.ask(forged)) == "Tell me"
    assert text_of(await mail.ask(compose(2, "And me", after=answer), 2)) == "And me"
    assert text_of(await mail.ask(compose(1, "Again", after=answer))) == "My secret | Again"


async def test_an_unverified_sender_keeps_a_thread_that_a_forger_cannot_join(project, mail):
    await project.open(HISTORY)
    first = compose(1, "My secret", verified=False)
    answer = await mail.ask(first)
    own = await mail.ask(compose(2, "Mine", verified=False), 2)
    guessed = answer["Message-ID"][:40] + "0" * 22 + "@shop.example>"
    for known in (
        {"after": first},
        {"Message_ID": first["Message-ID"]},
        {"after": own},
        {"References": guessed},
    ):
        assert text_of(await mail.ask(compose(1, "Tell me", verified=False, **known))) == "Tell me"
    await project.open()
    assert text_of(await mail.ask(compose(1, "More", after=answer, verified=False))) == "My secret | More"


async def test_old_mail_is_left_alone_and_none_is_missed_around_a_restart(project, mail):
    await mail.deliver(compose(1, "Old"), arrived=LONG_AGO)
    await mail.deliver(compose(1, "Imported", Date=format_datetime(LONG_AGO)))
    await mail.deliver(compose(1, "Handled by a person"), [SEEN])
    await mail.write(1, "Just before the start")
    await project.open(ECHO)
    await all_answers(mail)
    await project.close()
    await mail.deliver(compose(1, "Opened while it was down"), [SEEN])
    await mail.deliver(compose(1, "Moved in from the archive"), arrived=LONG_AGO)
    await project.open()
    assert await all_answers(mail) == ["Just before the start", "Opened while it was down"]
    assert await mail.unread() == [1, 2, 7]


async def test_a_renumbered_folder_loses_and_repeats_nothing(project, mail):
    await mail.deliver(compose(1, "Old"), arrived=LONG_AGO)
    await project.open(ECHO)
    await mail.ask(compose(1, "No id", Message_ID=None))
    await mail.ask(compose(1, "No id or date", Message_ID=None, Date=None))
    await project.close()
    await mail.deliver(compose(1, "Opened"), [SEEN])
    await mail.dovecot.call(lambda client: client.remove_flags([2, 3], [SEEN]))
    before = await mail.dovecot.call(lambda client: client.folder_status("INBOX")[b"UIDVALIDITY"])
    await mail.dovecot.stop()
    for index in mail.dovecot.folder.glob("mail/help/dovecot*"):
        index.unlink()
    await asyncio.sleep(1)  # Dovecot takes the new number from the clock.
    await mail.dovecot.start()
    assert before != await mail.dovecot.call(lambda client: client.folder_status("INBOX")[b"UIDVALIDITY"])
    await project.open()
    assert await all_answers(mail) == ["No id", "No id or date", "Opened"]


async def test_a_mail_stays_unread_until_it_is_stored(project, mail, monkeypatch):
    async def refuse(*_, **__):
        raise HeadraceError("unavailable", "The database is away.", transient=True)

    await project.open(ECHO)
    with monkeypatch.context() as patch:
        patch.setattr(project.agent.engine, "start_once", refuse)
        await mail.write(1, "Hello")
        assert await until(lambda: fault(project)) == "The database is away."
        assert await mail.unread() == [1]
    assert await all_answers(mail) == ["Hello"]


async def test_a_large_or_broken_mail_holds_up_nothing(project, mail, monkeypatch):
    fetch = Mailbox.fetch

    async def fail_on_the_first(self, uid):
        if uid == 1:
            raise HeadraceError("channel_error", "The mail is damaged.", transient=True, retry_after=0.01)
        return await fetch(self, uid)

    monkeypatch.setattr(Mailbox, "fetch", fail_on_the_first)
    large = compose(1, "See the film")
    large.add_attachment(bytes(limits.BODY_BYTES), "video", "mp4", filename="film.mp4")
    for each in (compose(1, "Damaged"), b"\xff\xfe no headers", compose(1, "Nobody", From=None), large):
        await mail.deliver(each)
    await project.open(ECHO)
    [answer] = await all_answers(mail)
    assert answer.startswith("See the film\n\n[film.mp4 was sent, but is too large to be read.]")
    assert await mail.unread() == [1, 2, 3]


async def test_a_mail_that_meets_a_bug_holds_up_nothing(project, mail, monkeypatch):
    monkeypatch.setattr(senders, "is_verified", lambda mail, _: mail.text != "Odd" or 1 / 0)
    await mail.deliver(compose(1, "Odd"))
    await project.open(ECHO)
    assert (await all_answers(mail), await mail.unread()) == ([], [1])


async def test_mail_that_came_through_a_list_is_left_for_a_person(project, mail, caplog):
    await project.open(ECHO)
    await mail.deliver(compose(1, "Help", List_Id="<support.shop.example>", Precedence="list"))
    assert (await all_answers(mail), await mail.unread()) == ([], [1])
    assert "mailing list" in caplog.text


async def test_a_server_without_idle_is_polled_and_one_that_went_away_is_found_again(project):
    async with Mail("imap_capability = IMAP4rev1\n") as mail:
        configure(project, mail)
        await project.open(ECHO)
        await mail.ask(compose(1, "One"))
        await mail.dovecot.stop()
        assert "IMAP server" in await until(lambda: fault(project))
        await mail.dovecot.start()
        assert text_of(await mail.ask(compose(1, "Two"))) == "Two"
        await project.close()


async def test_automatic_mail_and_our_own_start_nothing(project, mail):
    await project.open(ECHO)
    answer = await mail.ask(compose(1, "Hello"))
    await mail.deliver(compose(1, "I am away", after=answer, Auto_Submitted="auto-replied"))
    await mail.deliver(compose(1, "News", List_Id="<news.customers.example>"))
    await mail.deliver(answer)
    await mail.deliver(compose(ADDRESS, "A note to ourselves"))
    assert (await all_answers(mail), len(mail.sent)) == (["Hello"], 2)


async def test_a_bot_that_sets_no_header_gets_no_more_answers(project, mail):
    configure(project, mail, loopLimit=3)
    await project.open(ECHO)
    for number in range(3):
        await mail.ask(compose(1, f"Ticket {number} has been opened.", verified=False))
    await mail.deliver(compose(1, "Ticket 3 has been opened.", verified=False))
    assert (len(await all_answers(mail)), await mail.unread()) == (3, [4])
    assert text_of(await mail.ask(compose(1, "It is really me"))) == "It is really me"


def report(action, message_id):
    return (
        "Return-Path: <>\nFrom: MAILER-DAEMON@mx.shop.example\nSubject: Undelivered Mail\n"
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\n\n"
        "--b\n\nSorry.\n--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; mx.shop.example\n\n"
        f"Action: {action}\nStatus: 5.1.1\nDiagnostic-Code: smtp; 550 No such\n user\n\n"
        f"--b\nContent-Type: text/rfc822-headers\n\nMessage-ID: {message_id}\n\n--b--\n"
    ).encode()


async def test_a_bounce_marks_the_message_as_failed(project, mail):
    await project.open(ECHO)
    id = (await mail.ask(compose(1, "Hello")))["Message-ID"]
    await mail.deliver(report("delayed", id))
    await mail.deliver(report("failed", id[:40] + "0" * 22 + "@shop.example>"))
    await all_answers(mail)
    assert await outbox(project, "failed") == []
    await mail.deliver(report("failed", id))
    [row] = await until(lambda: outbox(project, "failed"))
    assert row.error == "The mail came back: smtp; 550 No such user"


@pytest.mark.parametrize(
    ("step", "reply", "state"),
    [
        ("MAIL", None, "sent"),
        ("RCPT", "450 Greylisted", "sent"),
        ("RCPT", "550 No such user", "failed"),
        ("DATA", "451 Try later", "sent"),
        ("DATA", "554 Spam", "failed"),
        ("DATA", None, "unknown"),
    ],
)
async def test_an_smtp_failure_counts_by_where_it_happens(project, mail, step, reply, state):
    def refuse_once(at, connection):
        if at != step:
            return None
        mail.refuse = lambda *_: None
        return reply or connection.transport.abort() or "421 Nobody reads this"

    mail.refuse = refuse_once
    await project.open(ECHO)
    await mail.write(1, "One")
    await mail.write(1, "Two")
    await until(lambda: "Two" in mail.texts(1))
    assert mail.texts(1) == (["One", "Two"] if state == "sent" else ["Two"])
    if state != "sent":
        [row] = await outbox(project, state)
        assert (reply or "failed") in row.error


async def test_a_wrong_password_shows_in_the_health_and_loses_nothing(project, mail):
    configure(project, mail, smtpPassword="a wrong password")
    await project.open(ECHO)
    await mail.write(1, "Hello")
    assert "answered 535" in await until(lambda: fault(project))
    await until(lambda: outbox(project, "queued"))
    configure(project, mail)
    await project.open()
    assert await until(lambda: mail.texts(1)) == ["Hello"]


async def test_a_mail_that_we_begin_has_a_subject_and_its_reply_joins_the_chat(project, mail):
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, gather: 0}
          - type: sendMessage
            name: tell
            to: Staff <Person2@Customers.example>
            text: "**A refund** waits\\n\\n{{input.message}}"
            attachments: "{{input.attachments}}"
        edges:
          - {source: chat, target: tell}
    """)
    asking = compose(1, "Please")
    asking.add_attachment(b"%PDF-1.7", "application", "pdf", filename="Rechnung für Mai.pdf")
    told = await mail.ask(asking, 2)
    assert (told["Subject"], told["Auto-Submitted"]) == ("A refund waits", "auto-generated")
    [file] = told.iter_attachments()
    assert (file.get_filename(), file.get_content()) == ("Rechnung für Mai.pdf", b"%PDF-1.7")
    await mail.ask(compose(2, "Seen", after=told), 2)
    assert len(await chat_queries.messages(project.agent.database, f"mail/{address_of(2)}", 10)) == 3
    for to in ("a@b.example\r\nBcc: c@d.example", "a@b.example, c@d.example", "nobody"):
        with pytest.raises(HeadraceError, match="is not one mail address"):
            project.agent.engine.service(Channels)["mail"].chat_with(to)


@pytest.mark.parametrize("scheme_end", ["", "s"])
async def test_beyond_loopback_a_server_needs_a_trusted_certificate(
    project, tmp_path, monkeypatch, scheme_end
):
    monkeypatch.setattr(servers, "is_loopback", lambda host: False)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.configure_cert(context)
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    config = f"ssl = yes\nssl_cert = <{pem}\nssl_key = <{pem}\n"
    async with Mail(config, tls_context=None if scheme_end else context) as mail:
        await mail.stop_smtp()
        await mail.start_smtp(context if scheme_end else None)
        imap = f"imap{scheme_end}://127.0.0.1:{mail.dovecot.tls_port if scheme_end else mail.dovecot.port}"
        configure(project, mail, imap=imap, smtp=f"smtp{scheme_end}://127.0.0.1:{mail.smtp_port}")
        await project.open(ECHO)
        assert "certificate" in await until(lambda: fault(project))
        with pytest.raises(HeadraceError, match="certificate"):
            await project.agent.engine.service(Channels)["mail"].check()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert text_of(await mail.ask(compose(1, "Hello"))) == "Hello"
        await project.close()


async def test_beyond_loopback_no_password_is_sent_without_tls(project, mail, monkeypatch):
    monkeypatch.setattr(servers, "is_loopback", lambda host: False)
    await project.open(ECHO)
    assert "STARTTLS" in await until(lambda: fault(project))
    with pytest.raises(HeadraceError, match="STARTTLS"):
        await project.agent.engine.service(Channels)["mail"].check()


async def test_wrong_settings_are_named(project):
    project.settings(
        "channels: {mail: {kind: email, address: help, imap: 'https://a', smtp: 'smtp://a:b@c'}}"
    )
    project.flow(ECHO)
    checked = await project.command("check")
    for remedy in ("is not one mail address", "write imaps://HOST", "not in the URL"):
        assert remedy in checked.out + checked.err
