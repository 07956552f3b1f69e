"""MindedJS projects. Headrace reads their flows and playbooks almost as they are, so the files keep their form."""

import keyword
import os
import re
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from headrace.authoring.rewriting import rewrite
from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves, to_text
from headrace.config.document import Document, read_text
from headrace.importers.bundle import Bundle
from headrace.importers.draft import Draft, free_name, to_yaml, words_in
from headrace.importers.models import model_for
from headrace.importers.translation import Unsupported, placeholder
from headrace.project.catalog import CATALOG

MANIFEST = "minded.json"
Raw = dict[str, Any]
_PROVIDERS = {
    "ChatOpenAI": "openai",
    "MindedChatOpenAI": "openai",
    "ChatAnthropic": "anthropic",
    "AzureChatOpenAI": "azure",
    "ChatGoogleGenerativeAI": "gemini",
}
_USUAL_PLACES = {"flows": ["flows"], "tools": ["tools", "src/tools"]}
_FOR_THE_EDITOR = ("autoTrigger", "defaultPayload", "position", "id")
_TYPES = {"string": "str", "number": "float", "boolean": "bool", "array": "list"}
_STUB = """from typing import Any

from headrace import tool


@tool(name={name!r})
def {function}({arguments}) -> Any:
    raise NotImplementedError({reason!r})
"""


class _Original(Draft):
    source = ""

    def text(self) -> str:
        return self.source


def translate(bundle: Bundle, folder: Path, manifest: Any) -> None:
    bundle.format, folder = "MindedJS", folder.resolve()
    if not isinstance(manifest, dict):
        raise HeadraceError("bad_file", f'{MANIFEST} must hold an object with "flows".')
    tools: dict[str, dict[str, str]] = {}
    for path in _files(bundle, folder, manifest, "flows", (".yaml", ".yml")):
        _flow(bundle, path, tools)
    if not bundle.drafts:
        raise HeadraceError("bad_file", f'The folders under "flows" in {MANIFEST} hold no YAML files.')
    for path in _files(bundle, folder, manifest, "playbooks", (".yaml", ".yml", ".md")):
        name = f"{len(bundle.files)}-{path.name}" if f"playbooks/{path.name}" in bundle.files else path.name
        text = _read(path)
        bundle.files[f"playbooks/{name}"] = (
            _placeholders(text) if path.suffix.lower() == ".md" else _reworded(text, path.name)
        )
    _model(bundle, manifest.get("llm"))
    _tools(bundle, folder, manifest, tools)
    if manifest.get("recursionLimit"):
        bundle.report.add("difference", "recursionLimit is left out. A flow's maxSteps limits a run.")
    if manifest.get("agent"):
        bundle.report.add(
            "todo", f"Write the event handlers and memory schema of {manifest['agent']} with @on and memory."
        )


def _files(bundle: Bundle, folder: Path, manifest: Raw, key: str, suffixes: tuple[str, ...]) -> list[Path]:
    """Only what is inside the project's folder is read, whatever its manifest says."""
    listed, found = manifest.get(key) or _USUAL_PLACES.get(key, []), list[Path]()
    for entry in map(to_text, listed if isinstance(listed, list) else [listed]):
        place = Path(os.path.realpath(folder / entry.replace("\0", "").replace("\\", "/")))
        if not place.is_relative_to(folder):
            raise HeadraceError("bad_file", f"{MANIFEST} names {entry}, which is outside its folder.")
        if os.path.exists(place):  # noqa: PTH110  Path.exists raises if a name is too long.
            found += [place, *sorted(place.rglob("*"))]
        elif manifest.get(key):
            bundle.report.add("todo", f'{MANIFEST} lists {entry} under "{key}", and there is no such folder.')
    return [
        path
        for path in dict.fromkeys(found)
        if path.suffix.lower() in suffixes
        and path.is_file()
        and path.resolve().is_relative_to(folder)
        and "node_modules" not in path.relative_to(folder).parts
    ]


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except (HeadraceError, OSError) as error:
        raise HeadraceError("bad_file", f"{path.name}: {error}") from None


def _placeholders(text: Any) -> Any:
    """Turn the placeholder syntax of later MindedJS versions into templates."""
    if not isinstance(text, str):
        return text
    text = re.sub(r"<%[=-]\s*(.*?)\s*%>", r"{{\1}}", text)
    return re.sub(r"(?<!\{)\{tools\.([^.{}']+)((?:\.\w+)*)\}", r"{{nodes['\1']\2}}", text)


def _rewritten(text: str, before: Raw, after: Raw) -> str:
    """A file that cannot be changed in place, such as one with anchors, is written anew without its comments."""
    try:
        return rewrite(text, before, after)
    except HeadraceError:
        return to_yaml(after)


def _reworded(text: str, name: str) -> str:
    data = Document(name, text).data
    return _rewritten(text, data, map_leaves(data, _placeholders)) if isinstance(data, dict) else text


def _flow(bundle: Bundle, path: Path, tools: dict[str, dict[str, str]]) -> None:
    text, id = _read(path), bundle.draft(path.stem).id
    draft = bundle.drafts[-1] = _Original(id, id)
    document = Document(path.name, text)
    draft.source, data = text, document.data
    if document.problems or not isinstance(data, dict) or not isinstance(data.get("nodes"), list):
        return  # The check says what is wrong with it.
    nodes = [_node(bundle, draft, raw, tools) if isinstance(raw, dict) else raw for raw in data["nodes"]]
    draft.source = _rewritten(text, data, map_leaves(data | {"nodes": nodes}, _placeholders))
    if re.search(r"(?<!\{)\{trigger\.|<%", draft.source):
        bundle.report.add(
            "todo", "Write {trigger.x} as {{triggerName.x}}, and <% %> blocks as templates.", id
        )


def _node(bundle: Bundle, draft: Draft, raw: Raw, tools: dict[str, dict[str, str]]) -> Raw:
    name, type = to_text(raw.get("name", "")), to_text(raw.get("type", ""))
    origin = draft.origins[name] = f"{draft.id}/{name}"
    reason = bundle.refusals.get(origin)
    if type not in CATALOG:
        reason = f'Headrace has no node like "{type}". Write what it does as a tool.'
    elif type == "trigger" and raw.get("triggerType") in ("app", "voice", "interface"):
        reason = (
            f"Headrace has no {raw['triggerType']} trigger. A webhook or manual trigger can take its place."
        )
    bundle.report.count(is_ready=not reason and type != "tool")
    if reason:
        bundle.report.add("placeholder", reason, draft.id, name)
        shared = ("name", "displayName", "humanInTheLoop", "canStayOnNode")
        own = {key: value for key, value in raw.items() if key not in ("type", *shared)}
        settings = placeholder(reason, type, own, 1).items()
        return (
            {"type": "placeholder"}
            | {key: raw[key] for key in shared if key in raw}
            | {key: value for key, value in settings if value}
        )
    node = {key: value for key, value in raw.items() if key not in _FOR_THE_EDITOR}
    if type == "tool":
        arguments = tools.setdefault(to_text(raw.get("toolName")), {})
        arguments |= (
            {key: "Any" for key in raw["parameters"] if key not in arguments}
            if isinstance(raw.get("parameters"), dict)
            else {}
        )
        for field in _fields(node.pop("inputSchema", None)):
            arguments[to_text(field["name"])] = _TYPES.get(to_text(field.get("type")), "Any")
    if isinstance(node.get("outputSchema"), list) and type == "browserTask":
        fields = _fields(node["outputSchema"])
        node["outputSchema"] = {
            "type": "object",
            "properties": {
                each["name"]: {key: each[key] for key in ("type", "description") if key in each}
                for each in fields
            },
            "required": [each["name"] for each in fields if each.get("required")],
        }
    elif type in ("tool", "trigger") and node.pop("outputSchema", None):
        bundle.report.add(
            "difference", "Its outputSchema is left out, and no model extracts those fields.", draft.id, name
        )
    return node


def _fields(schema: Any) -> list[Raw]:
    return (
        [each for each in schema if isinstance(each, dict) and isinstance(each.get("name"), str)]
        if isinstance(schema, list)
        else []
    )


def _model(bundle: Bundle, llm: Any) -> None:
    llm = llm if isinstance(llm, dict) else {}
    properties = llm["properties"] if isinstance(llm.get("properties"), dict) else {}
    kind, name, key = (
        to_text(given or "") for given in (llm.get("name"), properties.get("model"), properties.get("apiKey"))
    )
    try:
        model = model_for(bundle, _PROVIDERS.get(kind or "ChatOpenAI", kind), name, key)
    except Unsupported as error:
        bundle.report.add("todo", f"{MANIFEST} names a model that is left out. {error}")
        model = model_for(bundle, "openai", "")
    if model and bundle.project.settings.model not in (None, model):
        bundle.report.add(
            "difference", f"The flows use this project's model, {bundle.project.settings.model}, not {model}."
        )
    elif model and not bundle.project.settings.model:
        bundle.settings["model"] = model
    if unread := sorted(properties.keys() - {"model", "apiKey"}):
        bundle.report.add(
            "difference", f"{MANIFEST} sets {', '.join(unread)} for all nodes. Here each node has its own."
        )


def _tools(bundle: Bundle, folder: Path, manifest: Raw, used: dict[str, dict[str, str]]) -> None:
    """Each tool that a node calls gets a file to fill in, so that the flows pass their check meanwhile."""
    origins = {
        name: path.relative_to(folder).as_posix()
        for path in _files(bundle, folder, manifest, "tools", (".ts", ".js"))
        for name in re.findall(r"""\bname:\s*["'`](\w+)["'`],\s*description\b""", _code(path))
    }
    written = "\n".join(map(_code, (bundle.project.root / "tools").rglob("*.py")))
    taken = {"tool"}
    for name in sorted(used.keys() | origins.keys()):
        if re.search(rf"""def {re.escape(name)}\(|name=["']{re.escape(name)}["']""", written):
            continue
        wanted = "_".join(words_in(to_snake(name)))[:60]
        function = free_name(wanted if _is_name(wanted) else "tool", taken.__contains__, "_")
        taken.add(function)
        after = f", after {origins[name]}" if name in origins else ""
        bundle.report.add("todo", f"Write the tool {name} in Python, in tools/{function}.py{after}.")
        if name in used:
            arguments = ", ".join(f"{key}: {type}" for key, type in used[name].items() if _is_name(key))
            reason = f"{name} is still to be written in Python{after}."
            bundle.files[f"tools/{function}.py"] = _STUB.format(
                name=name, function=function, arguments=arguments, reason=reason
            )


def _code(path: Path) -> str:
    """Read a source file. It is only searched for names, so its encoding does not matter."""
    return path.read_text("utf-8", errors="replace")


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
