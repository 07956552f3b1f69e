"""Puts values into a page as a person would, and reads back what the page made of them."""

from pathlib import Path
from typing import TYPE_CHECKING

from playwright.async_api import ElementHandle

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.integrations.browser import snapshots
from headrace.integrations.browser.actions import Action
from headrace.integrations.browser.vault import label

if TYPE_CHECKING:
    from headrace.integrations.browser.window import Window

_TYPED_BY_KEY = 80
"""Longer text is pasted, because each key takes a few milliseconds."""
_SUGGESTION_LOOKS = 6
_FIELD = """field => ({
    takesKeys: !["date", "time", "datetime-local", "month", "week", "color", "range"].includes(field.type),
    suggests: field.role === "combobox" || ["list", "both"].includes(field.ariaAutoComplete),
})"""


async def give(window: "Window", element: ElementHandle, action: Action) -> str:
    """Returns what the model is told."""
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
            await _upload(window, element, [window.rules.uploads.find(path) for path in given["paths"]])
    return "Done."


async def _type(window: "Window", element: ElementHandle, text: str) -> str:
    await _require_editable(element)
    field = await element.evaluate(_FIELD)
    before = snapshots.choices(await window.snapshot())
    if field["takesKeys"] and len(text) <= _TYPED_BY_KEY and text.isprintable():
        await element.fill("")
        await window.page.keyboard.type(text)
    else:
        await element.fill(text)
    for _ in range(_SUGGESTION_LOOKS if field["suggests"] else 1):
        await window.settle()
        if snapshots.choices(await window.snapshot()) - before:
            return "Suggestions have appeared. Click the right one, or the value may not count."
    value = await _commit(element)
    return "Done." if value == text else f'The page has changed the text. The field holds "{value}".'


async def _type_secret(window: "Window", element: ElementHandle, name: str) -> None:
    await _require_editable(element)
    frame, vault = await element.owner_frame(), window.rules.vault
    await element.fill(vault.value_for(name, frame.url if frame else ""))
    if vault.redact(await _commit(element)).strip() not in (label(name), ""):
        await element.fill("")  # A part of a secret would not be recognised, and so not hidden.
        raise HeadraceError("secret_refused", f'The field did not take "{name}" whole, and was emptied.')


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


async def _commit(element: ElementHandle) -> str:
    """Many fields keep or tidy their value only when they are left."""
    value: str = await element.evaluate(
        "async field => { field.blur(); await new Promise(setTimeout); return field.value ?? field.innerText }"
    )
    return value
