"""Finds the input fields that a flow reads, so that the chat and test panels can fill them in."""

from headrace.engine.trigger import AnyTrigger
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, compiled_fields
from headrace.script.scope import Keys
from headrace.script.templates import Identifier


def fields_read(trigger: AnyTrigger) -> tuple[list[Keys], list[Keys]]:
    """The fields of its body: the ordinary ones, and those that sessions and histories take their ids from."""
    downstream = reach([trigger], lambda node: [*node.targets, *_attachments(node)])
    direct = {trigger, *trigger.targets, *(each for n in trigger.targets for each in _attachments(n))}
    fields: dict[Keys, bool] = {("message",): False} if trigger.is_chat else {}
    for node in sorted({trigger, *downstream}, key=lambda node: node.location):
        for location, compiled in compiled_fields(node.settings):
            is_id = isinstance(compiled, Identifier) and location == ("sessionId",)
            for name, *keys in (keys for each in compiled.expressions for keys in each.paths):
                # At a later node, `input` may or may not be the body. Assume so for ids, which a chat needs.
                reads_trigger = name == trigger.name or (name == "input" and (is_id or node in direct))
                if reads_trigger and (path := _in_body(trigger, tuple(keys))):
                    fields[path] = fields.get(path, False) or is_id
    return [path for path in fields if not fields[path]], [path for path in fields if fields[path]]


def _attachments(node: AnyNode) -> list[AnyNode]:
    return [each for handle, nodes in node.attached.items() if handle != "tool" for each in nodes]


def _in_body(trigger: AnyTrigger, keys: Keys) -> Keys:
    if trigger.emits_request and keys and keys[0] in (trigger.output_fields or ()):
        return keys[1:] if keys[0] == "body" else ()
    return keys
