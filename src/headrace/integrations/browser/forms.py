"""Reads what a page is about to submit, and checks that it is what an operator approved."""

import hashlib
import re
from typing import Any

from playwright.async_api import ElementHandle

from headrace.security.secrets import is_sensitive

Submission = dict[str, Any]
"""What a page is about to submit. `shown` is what the operator sees, and `pageText` and `formText` are digests.
`isHeld` is true if the request was intercepted while it was being sent, and false if the form was stopped before.
"""

_CHANGES_ON_EACH_VISIT = re.compile("csrf|xsrf|nonce|viewstate|eventvalidation", re.IGNORECASE)
_BOUNDARY = re.compile(r"-+WebKitFormBoundary\w{16}")
_BODY_SHOWN = 4000
_READ = """(element, gesture) => {
    const control = element.closest("button, input") ?? element.closest("label")?.control
    const form = control?.form
    const isSubmitButton = ["submit", "image"].includes(control?.type)
    const isLine = control?.tagName === "INPUT" && !["button", "reset", "file"].includes(control.type)
    const submits = !!form && (gesture === "click" ? isSubmitButton : gesture === "Enter" && (isSubmitButton || isLine))
    const fields = [...element.getRootNode().querySelectorAll("input, select, textarea, [contenteditable=true]")]
        .filter(field => (!submits || field.form === form) && !field.disabled)
        .filter(field => !["submit", "image", "button", "reset"].includes(field.type))
    const nameOf = field => field.name || field.labels?.[0]?.innerText.trim() || field.ariaLabel
        || field.placeholder || field.id || field.localName
    const valueOf = field => field.type === "file" ? [...field.files].map(file => `${file.name} (${file.size} bytes)`)
        : field.multiple && field.options ? [...field.selectedOptions].map(option => option.value)
        : field.value ?? field.innerText
    const validates = submits && !form.hasAttribute("novalidate") && !control.formNoValidate
    const action = control?.getAttribute("formaction") ?? form?.getAttribute("action") ?? ""
    return {
        submits,
        to: submits ? new URL(action, document.baseURI).href : null,
        fields: fields.filter(field => field.checked || !["checkbox", "radio"].includes(field.type))
            .map(field => [nameOf(field), valueOf(field), field.type === "hidden"]),
        invalid: fields.filter(field => validates && field.willValidate && !field.validity.valid)
            .map(field => `${nameOf(field)}: ${field.validationMessage}`),
        formText: submits ? form.innerText : "",
        pageText: document.body?.innerText ?? "",
    }
}"""


async def read(element: ElementHandle, gesture: str | None) -> dict[str, Any]:
    """Read the form that the gesture (`click` or a key) would submit.

    If it submits none, read all fields of the document.
    """
    form: dict[str, Any] = await element.evaluate(_READ, gesture)
    return form


def submission(form: dict[str, Any], url: str, action: str, requests: list[dict[str, Any]]) -> Submission:
    values: dict[str, list[Any]] = {}
    for name, value, is_hidden in form["fields"]:
        if not (is_hidden and (is_sensitive(name) or _CHANGES_ON_EACH_VISIT.search(name))):
            values.setdefault(name, []).append(value)
    fields = {name: each[0] if len(each) == 1 else each for name, each in values.items()}
    to = form["to"] or requests[0]["url"]
    requests = [request | {"body": _comparable(request["body"])} for request in requests]
    return {
        "shown": {"url": url, "action": action, "to": to, "fields": fields, "requests": requests},
        "isHeld": not form["submits"],
        **{name: _digest(form[name]) for name in ("pageText", "formText")},
    }


def _comparable(body: str) -> str:
    """Shorten a request body for storage and display. A digest is added, so that different bodies still differ."""
    body = _BOUNDARY.sub("--", body)
    return body if len(body) <= _BODY_SHOWN else f"{body[:_BODY_SHOWN]}... (SHA-256 {_digest(body)})"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def matches(now: Submission, approved: Submission, times_asked: int) -> bool:
    """Whether the current submission is the one that was approved.

    On a page that was reopened, nothing may differ. A page that stayed open may show a clock or a ticker, so the
    text around the form is ignored. After a second approval, the form's own text is ignored too.
    """
    # A page that polls adds more requests after the approved ones, so only the first ones are compared.
    shown = now["shown"] | {"requests": now["shown"]["requests"][: len(approved["shown"]["requests"])]}
    texts = ("pageText", "formText")[times_asked:]
    return shown == approved["shown"] and all(now[name] == approved[name] for name in texts)
