"""Checks real replies against the OpenAPI document. Each call of `project.api` and `server.api` goes through it."""

import json
import re
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match


def checked(response):
    """Returns the response, or fails if it is not what its route declares."""
    request = response.request
    operation = find_operation(request.method, request.url.raw_path.decode().partition("?")[0])
    if operation is None or not response.content:
        return response
    responses = operation["responses"]
    statuses = [str(response.status_code), *(["default"] if response.is_error else [])]
    media_type = response.headers["content-type"]
    contents = (responses.get(status, {}).get("content", {}) for status in statuses)
    schemas = [content[media_type]["schema"] for content in contents if media_type in content]
    if response.status_code == 200 and "content" not in responses["200"]:  # A file, or MCP.
        return response
    assert schemas, f"{operation['operationId']} does not declare {response.status_code} {media_type}."
    is_stream = media_type == "text/event-stream"
    validator = Draft202012Validator({"anyOf": schemas, "components": _components()})
    for body in re.findall(rb"^data: (.*)", response.content, re.M) if is_stream else [response.content]:
        if error := best_match(validator.iter_errors(json.loads(body))):
            raise AssertionError(f"{operation['operationId']}, at {error.json_path}: {error.message:.1000}")
    return response


def find_operation(method, path):
    for segment in ("[^/]+", ".+"):  # Some ids may hold a slash.
        for template, operations in document()["paths"].items():
            if method.lower() in operations and re.fullmatch(re.sub(r"{\w+}", segment, template), path):
                return operations[method.lower()]
    return None


def document():
    from headrace.server.api.app import openapi_document  # FastAPI is slow to import.

    return openapi_document()


@cache
def _components():
    """Here an undeclared field is an error, unless the model allows it. The public document leaves room for more."""
    schemas = document()["components"]["schemas"]
    return {"schemas": {name: {"additionalProperties": False} | schema for name, schema in schemas.items()}}
