import asyncio

from playwright.async_api import expect

from tests.evaluation.conftest import shop, shop_model  # noqa: F401


async def test_two_models_are_compared_and_a_failure_is_read(shop, project, mock, open_editor):  # noqa: F811
    shop.write("""
        name: Refunds
        stubs: {refund: {result: paid}}
        cases:
          - {send: refund 17, expect: {called: refund}}
          - {name: "<b>Small talk</b>", send: Hello, expect: {notCalled: refund}}
    """)
    project.write("evals/broken.yaml", "cases: [{sned: Hi}]")
    editor = await open_editor()
    await editor.go("Evaluations")
    await editor.sees('evals/broken.yaml:1: unknown field "sned"')

    mock.answer = lambda request: asyncio.Event().wait()
    await editor.button("Run").dblclick()
    await editor.sees("0 of 2 trials")
    await editor.audit("a running evaluation")
    await editor.button("Stop").click()

    mock.answer = lambda request: "I cannot." if request.body["model"] == "weak" else shop_model(request)
    await editor.field("Model").fill("mock:strong")
    await editor.field("Compare with").fill("mock:weak")
    await editor.field("Repeats").fill("2")
    await editor.button("Run").click()
    results = editor.page.get_by_role("table", name="Results")
    await expect(results.get_by_role("columnheader")).to_have_text(
        ["mock:strong Passed", "mock:weak Below the threshold"]
    )
    await editor.go("Runs")
    await editor.sees("No runs yet")
    await editor.go("Evaluations")
    await editor.sees("<b>Small talk</b>")
    await editor.audit("an evaluation's results")

    await editor.button("0 of 2 passed").click()
    await expect(editor.dialog).to_contain_text('"refund" was not called')
    await expect(editor.dialog).to_contain_text("I cannot.")
    await editor.audit("an evaluation's trials")
