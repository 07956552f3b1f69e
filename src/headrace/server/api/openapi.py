"""Adds the reply models to FastAPI's OpenAPI document. They come from each route's return annotation.

FastAPI's own `response_model` would build a validator for every model when the API starts, which each command
would wait for. Here nothing is built until the document is requested.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema

from headrace.server.api.common import PREFIX, ErrorReply

_CONFIG = ConfigDict(use_attribute_docstrings=True)
_DESCRIPTIONS = {"200": "Success", "409": "Conflict", "default": "An error"}


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def bytes_schema(self, schema: object) -> dict[str, Any]:
        return {"type": "string", "contentEncoding": "base64"}


def build_document(app: FastAPI, routes: Iterable[APIRoute]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    contents: list[dict[str, Any]] = []
    models: list[Any] = []
    for route in routes:
        for method in route.methods or ():
            responses = document["paths"][PREFIX + route.path_format][method.lower()]["responses"]
            responses.pop("422", None)  # An invalid request gets the same body as any other error.
            responses.get("200", {}).pop("content", None)  # FastAPI declares a string.
            for (status, media_type), model in _reply_models(route).items():
                response = responses.setdefault(status, {"description": _DESCRIPTIONS[status]})
                contents.append(response.setdefault("content", {}).setdefault(media_type, {}))
                models.append(model)
    schemas, definitions = _json_schemas(models)
    for content, schema in zip(contents, schemas, strict=True):
        content["schema"] = schema

    components = document["components"]["schemas"]
    del components["HTTPValidationError"], components["ValidationError"]
    if clashes := sorted(components.keys() & definitions.keys()):
        raise TypeError(f"A request model and a reply model are both named {clashes[0]}. Rename one.")
    document["components"]["schemas"] = dict(sorted((components | definitions).items()))
    return document


def _reply_models(route: APIRoute) -> dict[tuple[str, str], Any]:
    """By status and media type. The annotation is `Json[Model]`, `Events[Model]`, or a union of such types."""
    annotation = get_type_hints(route.endpoint).get("return")
    models: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
    for reply in get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]:
        if reply_class := get_origin(reply):
            models[str(reply_class.status_code), reply_class.media_type] += get_args(reply)
    if "default" not in route.responses:
        models["default", "application/json"] = [ErrorReply]
    return {key: reduce(or_, alternatives) for key, alternatives in models.items()}


def _json_schemas(models: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The schema of each model, and the definitions that they refer to."""
    # As fields of one pydantic model, plain TypedDicts take on its configuration.
    fields: dict[str, Any] = {f"reply{index}": (model, ...) for index, model in enumerate(models)}
    combined = create_model("Replies", __config__=_CONFIG, **fields).model_json_schema(
        mode="serialization", ref_template="#/components/schemas/{model}", schema_generator=_SchemaGenerator
    )
    return [combined["properties"][name] for name in fields], combined["$defs"]
