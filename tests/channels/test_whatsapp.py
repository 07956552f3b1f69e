import pytest
from aiohttp import web

from tests.channels.platforms import (
    ECHO,
    MENU,
    PNG,
    RETURN_FILES,
    SEND,
    connect,
    errors,
    once,
    runs,
    send,
    settle,
)
from tests.channels.whatsapp import VERIFY_TOKEN, WINDOW_CLOSED, WhatsApp, error
from tests.processes import until

DAY = 24 * 3600
TEMPLATE = {"name": "update", "language": "de"}


@pytest.fixture
async def whatsapp(project):
    async with WhatsApp() as stand_in:
        yield stand_in
        await project.dispose()


async def test_the_handshake_needs_the_verify_token_and_a_delivery_its_signature(project, whatsapp):
    await connect(project, whatsapp, ECHO)
    query = {"hub.mode": "subscribe", "hub.challenge": "1158", "hub.verify_token": VERIFY_TOKEN}
    confirmed = await project.http.get("/channels/wa", params=query)
    assert (confirmed.status_code, confirmed.text) == (200, "1158")
    for wrong in ({}, query | {"hub.verify_token": "ü"}, query | {"hub.mode": "other"}):
        assert (await project.http.get("/channels/wa", params=wrong)).status_code == 403
    body, headers = whatsapp.signed(whatsapp.message(1, "Hello"))
    assert [(await whatsapp.post(*each))[0] for each in [(body, {}), (body + b" ", headers)]] == [401, 401]
    items = [{"id": "a", "type": "text", "text": {"body": "from nobody"}}, whatsapp.item(1, "text", None), 5]
    for malformed in (b"{", {}, {"entry": {}}, *(whatsapp.delivery(messages=[each]) for each in items)):
        status, answer = await whatsapp.post(*whatsapp.signed(malformed))
        assert (status, "This is not a WhatsApp" in answer) == (400, True)
    assert await runs(project) == 0


async def test_each_message_of_a_delivery_is_answered_if_it_is_for_this_number(project, whatsapp):
    def text(sender, body):
        return whatsapp.item(sender, "text", {"body": body})

    await connect(project, whatsapp, ECHO)
    others = [whatsapp.item(1, kind, {}) for kind in ("reaction", "edit", "revoke", "system")]
    read = {"id": "wamid.0", "status": "read"}
    delivery = whatsapp.delivery(
        messages=[text(1, "a"), *others, text(2, "b"), text(1, "c")], statuses=[read]
    )
    delivery["entry"] += whatsapp.delivery("another number", messages=[text(3, "d")])["entry"]
    delivery["entry"] += whatsapp.delivery(messages=["malformed", text(1, "e")])["entry"]
    delivery["entry"].append({"changes": [{"field": "account_update", "value": {"event": "VERIFIED"}}]})
    for _ in range(2):
        assert (await whatsapp.post(*whatsapp.signed(delivery)))[0] == 400
    await settle(project)
    assert ([whatsapp.texts(sender) for sender in (1, 2, 3)], await runs(project)) == (
        [[*"ace"], ["b"], []],
        4,
    )


async def test_someone_who_hides_their_number_is_answered_by_their_id(project, whatsapp):
    await connect(project, whatsapp, ECHO)
    item = whatsapp.item(1, "text", {"body": "Hello"}) | {"from_user_id": "DE.123"}
    whatsapp.wrote_at["DE.123"] = whatsapp.wrote_at[item.pop("from")]
    await whatsapp.deliver(whatsapp.delivery(messages=[item]))
    await settle(project)
    assert whatsapp.texts_in("DE.123") == ["Hello"]


async def test_files_go_both_ways_and_the_rest_is_still_answered(project, whatsapp):
    whatsapp.files |= {"901": ("", PNG), "902": ("", b"a,b")}
    await connect(project, whatsapp, RETURN_FILES)
    contact = {"name": {"formatted_name": "Ann"}, "phones": [{"phone": "+1555"}]}
    cases = [
        ({"image": {"id": "901", "mime_type": "image/png", "caption": "Look"}}, ["Look", ("file.png", PNG)]),
        ({"document": {"id": "902", "mime_type": "text/csv", "filename": "a.csv"}}, [("a.csv", b"a,b")]),
        ({"image": {"id": "expired"}}, ["[A file was sent, but could not be read.]"]),
        ({"audio": {"id": "903", "voice": True}}, ["[A voice message was sent, but could not be read.]"]),
        ({"location": {"latitude": 52.5, "longitude": 13.4}}, ["[A location was sent: 52.5, 13.4]"]),
        ({"contacts": [contact]}, ["[A contact was sent: Ann, +1555]"]),
        ({"unsupported": {}}, ["[A message was sent, but could not be read.]"]),
        ({"button": {"text": "Stop", "payload": "stop"}}, ["Stop"]),
    ]
    for sender, (content, _) in enumerate(cases):
        await whatsapp.write(sender, "", **content)
    await settle(project)
    for sender, (_, expected) in enumerate(cases):
        assert [
            each.file or each.text for each in whatsapp.received if each.chat == whatsapp.chat_of(sender)
        ] == expected


@pytest.mark.parametrize(
    ("choices", "shown_as"),
    [("[A, B, C, D]", "list"), (f"[A, {'b' * 21}]", "list"), (f"[A, {'b' * 25}]", None)],
)
async def test_choices_that_do_not_fit_on_buttons(project, whatsapp, choices, shown_as):
    await connect(project, whatsapp, MENU % choices)
    await whatsapp.write(1, "Hello")
    await settle(project)
    assert whatsapp.received[0].fields.get("interactive", {}).get("type") == shown_as
    await (whatsapp.press(1, "A") if shown_as else whatsapp.write(1, "1"))
    await settle(project)
    assert whatsapp.texts(1)[-1] == "Picked A."


async def test_after_24_hours_a_message_fails_visibly(project, whatsapp):
    await connect(project, whatsapp, ECHO)
    await whatsapp.write(1, "Hello", age=DAY + 60)
    await settle(project)
    await whatsapp.report(whatsapp.undelivered[0], "failed", WINDOW_CLOSED)
    [reason] = await errors(project, "failed")
    assert "24 hours" in reason


async def test_a_template_is_used_only_outside_the_24_hours(project, whatsapp):
    await connect(project, whatsapp, SEND, template=TEMPLATE)
    await whatsapp.write(1, "recently")
    await whatsapp.write(2, "long ago", age=DAY + 60)
    for to in ("+1 555 000-0001", whatsapp.chat_of(2), whatsapp.chat_of(3)):
        await send(project, whatsapp, to, "It has\n\n**shipped**.")
    whatsapp.refuse = once("messages", error(131047, "Re-engagement message"))
    await send(project, whatsapp, whatsapp.chat_of(1), "Refused at first")
    assert [each.fields["type"] for each in whatsapp.received] == ["text", "template", "template", "template"]
    assert whatsapp.texts(2) == ["It has *shipped*."]
    await send(project, whatsapp, whatsapp.chat_of(2), "long " * 300)
    assert await errors(project, "failed") == ["WhatsApp refused it (132005): Translated text too long."]


@pytest.mark.parametrize(("text", "still_unknown"), [("Short", 0), ("long " * 1000, 1)])
async def test_a_receipt_settles_an_unknown_message_only_if_it_is_for_all_of_it(
    project, whatsapp, text, still_unknown
):
    await connect(project, whatsapp, ECHO)
    whatsapp.refuse = once("messages", web.Response(status=504))
    await whatsapp.write(1, text)
    await settle(project)
    assert len(await errors(project, "unknown")) == 1
    await whatsapp.report(whatsapp.called("messages")[-1], "delivered")
    assert len(await errors(project, "unknown")) == still_unknown


@pytest.mark.slow
async def test_a_rate_limit_is_waited_out_although_its_status_is_400(project, whatsapp):
    await connect(project, whatsapp, ECHO)
    whatsapp.refuse = once("messages", error(130429, "Cloud API message throughput has been reached"))
    await whatsapp.write(1, "Hello")
    await settle(project)
    assert (whatsapp.texts(1), len(whatsapp.called("messages"))) == (["Hello"], 2)


async def test_a_channel_that_only_sends_hears_of_failures(project, whatsapp):
    await connect(project, whatsapp, SEND.replace("- {type: chatTrigger, name: chat, gather: 0}", ""))
    await send(project, whatsapp, whatsapp.chat_of(1), "Too late")
    query = {"hub.mode": "subscribe", "hub.challenge": "1158", "hub.verify_token": VERIFY_TOKEN}
    assert (await project.http.get("/channels/wa", params=query)).text == "1158"
    await whatsapp.report(whatsapp.undelivered[0], "failed", WINDOW_CLOSED)
    assert len(await errors(project, "failed")) == 1


@pytest.mark.slow
async def test_a_part_that_fails_while_the_next_one_waits_is_not_forgotten(project, whatsapp):
    def slow_down(method, fields):
        if fields.get("biz_opaque_callback_data", "").endswith("/2") and len(whatsapp.called(method)) == 2:
            return error(130429, "Cloud API message throughput has been reached")
        return None

    whatsapp.refuse = slow_down
    await connect(project, whatsapp, ECHO)
    await whatsapp.write(1, "long " * 1000)
    await until(lambda: len(whatsapp.called("messages")) == 2)
    await whatsapp.report(whatsapp.called("messages")[0], "failed", {"code": 131026})
    await settle(project)
    assert len(await errors(project, "failed")) == 1


async def test_another_business_number_gets_one_answer_and_no_loop(project, whatsapp):
    await connect(project, whatsapp, ECHO)
    for content in ({"unsupported": {}}, {"unsupported": {}}, {}, {"unsupported": {}}):
        await whatsapp.write(1, "Hello", **content)
    await settle(project)
    note = "[A message was sent, but could not be read.]"
    assert whatsapp.texts(1) == [note, "Hello", note]


@pytest.mark.parametrize("answer", [lambda: web.Response(status=501), lambda: web.json_response({})])
async def test_a_server_that_only_takes_messages_is_still_sent_to(project, whatsapp, answer):
    whatsapp.refuse = lambda method, fields: answer() if method == "get" else None
    await connect(project, whatsapp, ECHO)
    await until(lambda: whatsapp.called("get"))
    await whatsapp.write(1, "Hello")
    assert await until(lambda: whatsapp.texts(1), 5) == ["Hello"]
