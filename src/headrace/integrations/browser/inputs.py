"""Enters values into a page as a person would, and reads back the values that the page kept."""

from pathlib import Path
from typing import TYPE_CHECKING

from playwright.async_api import ElementHandle

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.integrations.browser import snapshots
from headrace.integrations.browser.actions import Action
from headrace.integrations.browser.task_secrets import label

if TYPE_CHECKING:
    from headrace.integrations.browser.window import Window

_MAX_TYPED_LENGTH = 80
"""Longer text is pasted, because each key takes a few milliseconds."""
_SUGGESTION_CHECKS = 6
_FIELD = """field => ({
    takesKeys: !["date", "time", "datetime-local", "month", "week", "color", "range"].includes(field.type),
    suggests: field.role === "combobox" || ["list", "both"].includes(field.ariaAutoComplete),
})"""


async def perform(window: "Window", element: ElementHandle, action: Action) -> str:
    """Perform an input action on an element, and return the message for the model."""
    given = action.arguments
    match action.name:
        case "click":
            await element.click(no_wait_after=True)
        case "hover":
            await element.hover()
        case "press":
            await element.press(given["key"], no_wait_after=True)
        case "type":
            return await _type(window, element, given["text"])
        case "typeSecret":
            await _type_secret(window, element, given["secret"])
        case "select":
            await _select(element, given["options"])
        case "upload":
            await _upload(window, element, [window.settings.uploads.find(path) for path in given["paths"]])
    return "Done."


async def _type(window: "Window", element: ElementHandle, text: str) -> str:
    await _require_editable(element)
    field = await element.evaluate(_FIELD)
    before = snapshots.choices(await window.snapshot())
    if field["takesKeys"] and len(text) <= _MAX_TYPED_LENGTH and text.isprintable():
        await element.fill("")
        await window.page.keyboard.type(text)
    else:
        await element.fill(text)
    for _ in range(_SUGGESTION_CHECKS if field["suggests"] else 1):
        await window.settle()
        if snapshots.choices(await window.snapshot()) - before:
            return "Suggestions have appeared. Click the right one, or the value may not count."
    value = await _blur_and_read(element)
    return "Done." if value == text else f'The page has changed the text. The field holds "{value}".'


async def _type_secret(window: "Window", element: ElementHandle, name: str) -> None:
    await _require_editable(element)
    frame, secrets = await element.owner_frame(), window.settings.secrets
    await element.fill(secrets.value_for(name, frame.url if frame else ""))
    if secrets.redact(await _blur_and_read(element)).strip() not in (label(name), ""):
        await element.fill("")  # Redaction would not recognise a part of a secret, so the field is emptied.
        raise HeadraceError("secret_refused", f'The field did not accept all of "{name}", and was emptied.')


async def _select(element: ElementHandle, wanted: list[str]) -> None:
    options = await element.evaluate("list => list.options && [...list.options].map(o => [o.label, o.value])")
    if options is None:
        raise HeadraceError("bad_arguments", "This is not a drop-down list. Click it, and then the option.")
    indexes = {text: index for index, texts in enumerate(options) for text in texts[1:]}
    indexes |= {texts[0]: index for index, texts in enumerate(options)}
    for text in wanted:
        if text not in indexes:
            raise HeadraceError("bad_arguments", f'There is no option "{text}".{did_you_mean(text, indexes)}')
    await element.focus()
    await element.select_option(index=[indexes[text] for text in wanted])


async def _upload(window: "Window", element: ElementHandle, paths: list[Path]) -> None:
    if await element.get_attribute("type") == "file":
        await element.set_input_files(paths)
        return
    async with window.page.expect_file_chooser() as chooser:
        await element.click(no_wait_after=True)
    await (await chooser.value).set_files(paths)


async def _require_editable(element: ElementHandle) -> None:
    if not await element.is_editable():
        raise HeadraceError(
            "bad_arguments", "The page fills this field itself. Use the control that sets it."
        )


async def _blur_and_read(element: ElementHandle) -> str:
    """Leave the field and return its value. Many fields save or reformat their value only when they lose focus."""
    value: str = await element.evaluate(
        "async field => { field.blur(); await new Promise(setTimeout); return field.value ?? field.innerText }"
    )
    return value
