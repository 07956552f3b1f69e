"""http in, http response and http request."""

import re

from headrace.importers import credentials
from headrace.importers.draft import literal
from headrace.importers.node_red.javascript import mustache, read, snippet
from headrace.importers.node_red.source import SourceNode, listed
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

_TIMEOUT = 120
_FAILED = " {...original, payload: msg.error.message, statusCode: msg.error.code}"
_TAKES_A_BODY = '!["GET", "HEAD"].includes(request.method)'
_NEST_A_FORM = (
    'if (/form/i.test(headers?.["content-type"]) && hasBrackets(req.body)) req.body = nest(req.body);'
)
_REQUEST_OPTIONS = {
    "tls": "its own TLS settings",
    "proxy": "its own proxy",
    "insecureHTTPParser": "lenient parsing",
}
_REQUEST_FIELDS = (
    "requestTimeout",
    "followRedirects",
    "rejectUnauthorized",
    "responseCookies",
    "redirectList",
)


def http_in(source: SourceNode, translation: Translation) -> None:
    path, method = source.text("url").strip("/"), source.text("method", "get").upper()
    if re.search(r"[*()?+]", path):
        raise Unsupported("Its path is a pattern. A webhook takes fixed parts and :names.")
    if source.flag("skipBodyParsing"):
        raise Unsupported("It wants the body unparsed, and a webhook parses it.")
    translation.add("webhookTrigger", path=path or "/", method=method)
    lines = [
        "const {body, query, headers, method, path, params = {}} = msg;",
        'const hasBrackets = (fields) => fields?.constructor === Object && Object.keys(fields).join().includes("[");',
        "const req = {body: body ?? {}, query, headers, method, params, path, url: path, originalUrl: path};",
        "if (hasBrackets(query)) req.query = nest(query);",
        snippet("uploads").strip() if source.flag("upload") else "",
        _NEST_A_FORM if method != "GET" else "",
        f"return {{payload: req.{'query' if method == 'GET' else 'body'}, req, res: {{}}}};",
        snippet("nest"),
    ]
    translation.script("\n".join(filter(None, lines)), "message")
    translation.note_difference(
        "Its address now starts with /webhook/. A body that is valid JSON is parsed, whatever its type says."
    )
    if source.flow.export.sets("(?i:authorization|cookies?|x-api-key)"):
        translation.note_difference(
            "Flows never see a request's cookies or credentials. Use the webhook's authentication setting."
        )


def http_response(source: SourceNode, translation: Translation) -> None:
    _refuse_cookies(source)
    own = js({str(name).lower(): value for name, value in dict(source.get("headers", {})).items()})
    if source.flow.export.sets("headers"):
        headers = snippet("headers") + (f"Object.assign(headers, {own});\n" if own != "{}" else "")
    else:
        headers = f"const headers = {own};\n"
    translation.script(headers + snippet("response"), "body")
    status = int(source.number("statusCode")) or "{{input.statusCode}}"
    translation.add("webhookResponse", statusCode=status, headers="{{input.headers}}", body="{{input.body}}")


def _refuse_cookies(source: SourceNode) -> None:
    if source.flow.export.sets("cookies"):
        raise Unsupported(
            "The file uses msg.cookies, which is not imported. Use the Cookie and Set-Cookie headers."
        )


def _refuse_missing_options(source: SourceNode) -> None:
    export = source.flow.export
    for field, what in _REQUEST_OPTIONS.items():
        if source.get(field):
            raise Unsupported(f"It has {what}, which an httpRequest does not.")
    if unread := [f"msg.{field}" for field in _REQUEST_FIELDS if export.sets(field)]:
        raise Unsupported(f"The file uses {', '.join(unread)}, which an httpRequest does not have.")
    if export.sets("multipart/form-data") or "multipart/form-data" in str(source.get("headers")):
        raise Unsupported("The file sends a multipart form. Write its files as {filename, mediaType, data}.")


def http_request(source: SourceNode, translation: Translation) -> None:
    _refuse_cookies(source)
    _refuse_missing_options(source)
    method, in_get = source.text("method", "GET").upper(), source.get("paytoqs")
    has_query = in_get in (True, "query") and method in ("GET", "USE")
    has_body = method not in ("GET", "HEAD") or in_get == "body"
    address, login = credentials.split_login(source.text("url").strip())
    url, computed = _url(source, translation, address)
    statements, names, secret = _headers(source, translation)
    secret |= _authorization(source, translation, login)
    reads_headers = source.flow.export.sets("headers")
    if is_prepared := bool(reads_headers or statements or computed or method == "USE"):
        chosen = 'msg.method?.toUpperCase() ?? "GET"' if method == "USE" else js(method)
        lines = [
            snippet("headers").strip() if reads_headers else "const headers = {};",
            *statements,
            f"const request = {{method: {chosen}, headers{f', url: {computed}' if computed else ''}}};",
            'if (request.method === "GET") request.query = msg.payload;' if has_query else "",
            f"const hasBody = {'true' if in_get == 'body' else _TAKES_A_BODY};" if has_body else "",
            snippet("request").strip() if has_body else "",
            "return {...msg, _request: request};",
        ]
        translation.script("\n".join(filter(None, lines)), "preparation")
    name = translation.add(
        "httpRequest",
        method="{{input._request.method}}" if method == "USE" else method,
        url=url,
        query=f"{{{{{'input._request.query' if is_prepared else 'input.payload'} ?? {{}} }}}}"
        if has_query
        else None,
        headers=_prepared_headers(translation, names, secret) if is_prepared else secret or None,
        body=f"{{{{{'input._request.body' if is_prepared else 'input.payload'} ?? null}}}}"
        if has_body
        else None,
        responseType="bytes" if source.get("ret") == "bin" else "text",
        acceptErrors=True,
        timeout=_TIMEOUT,
        into="_response",
    )
    lines = [
        snippet("reply").strip(),
        f"if (!_response) return{'' if source.flag('senderr') else _FAILED};",
        "msg = {...original, statusCode: _response.status, headers: _response.headers, payload: _response.body};",
        snippet("set_cookie").strip() if source.flow.export.sets("set-cookie") else "",
        "msg.headers._received = JSON.stringify(msg.headers);" if reads_headers else "",
        snippet("parse").strip() if source.get("ret") == "obj" else "",
        "return msg;",
    ]
    translation.script("\n".join(filter(None, lines)), "reply", [(name, "main"), (name, "error")])


def _url(source: SourceNode, translation: Translation, address: str) -> tuple[str, str]:
    """The node's `url`, and the JavaScript that works it out if a template cannot."""
    if re.search(r"(localhost|127\.0\.0\.1):1880", address):
        translation.todo(
            "It calls Node-RED's own address. Imported webhooks answer on Headrace's port, under /webhook/."
        )
    address = address if "://" in address or address.startswith("{{") or not address else f"http://{address}"
    parts = re.split(r"\{\{\s*(\w+(?:\.\w+)*)\s*\}\}", address)
    if address and "{{{" not in address and not any("{{" in part for part in parts) and parts[0]:
        url = "".join(
            f"{{{{input.{part} ?? ''}}}}" if at % 2 else literal(part) for at, part in enumerate(parts)
        )
        if len(parts) > 1:
            translation.note_difference(
                "Values in its URL are percent-encoded, where Node-RED escaped them as for HTML."
            )
        return credentials.with_secret_query(url, translation.secret), ""
    translation.note_difference(
        "A URL that a message decides reaches a private address only if network.allow in headrace.yaml lists it."
    )
    given = mustache(source, address) if address else "msg.url"
    return "{{input._request.url}}", f'({given}).replace(/^(?!\\w+:\\/\\/)/, "http://")'


def _headers(source: SourceNode, translation: Translation) -> tuple[list[str], list[str], dict[str, str]]:
    """The statements that set the node's own headers, those headers' names, and the secret headers."""
    lines, names, secret = [], [], {}
    for header in listed(source.get("headers")):
        name, value = (
            header.get(f"{side}Value", "")
            if header.get(f"{side}Type") in ("other", "msg")
            else header[f"{side}Type"]
            for side in ("key", "value")
        )
        is_read = header["valueType"] == "msg"
        if credentials.is_secret(name) and value and not is_read:
            secret[name.lower()] = translation.secret(name, value)
        elif name:
            key = f"String({read(name)}).toLowerCase()" if header["keyType"] == "msg" else js(name.lower())
            lines.append(f"headers[{key}] = {read(value) if is_read else js(value)} || undefined;")
            names += [] if header["keyType"] == "msg" else [name.lower()]
    return lines, names, secret


def _authorization(
    source: SourceNode, translation: Translation, login: tuple[str, str] | None
) -> dict[str, str]:
    kind, given = source.text("authType"), source.get("credentials", {})
    user, password = login or (given.get("user", ""), given.get("password", ""))
    if kind == "digest":
        raise Unsupported("It logs in by digest, which an httpRequest does not.")
    if kind == "bearer":
        return {"authorization": f"Bearer {translation.secret('token', password)}"}
    if not (kind or user or password):
        return {}
    if not password:
        translation.todo("Its login secret is user:password in base64.")
    encoded = credentials.basic(user, password) if password else None
    return {"authorization": f"Basic {translation.secret('login', encoded)}"}


def _prepared_headers(
    translation: Translation, names: list[str], secret: dict[str, str]
) -> dict[str, str] | str:
    """A secret can only be used in a header that is listed by name, so the other headers are listed too."""
    if not secret:
        return "{{input._request.headers}}"
    translation.note_difference("It sends a secret, so of msg.headers it sends only Accept and Content-Type.")
    defaults = dict.fromkeys(names, "") | {"accept": "*/*", "content-type": "text/plain"}
    return {
        name: f"{{{{input._request.headers[{js(name)}] ?? '{value}'}}}}" for name, value in defaults.items()
    } | secret
