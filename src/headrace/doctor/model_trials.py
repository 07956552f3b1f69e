"""The short requests that show what a model can do."""

from dataclasses import dataclass, replace
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message, ModelChoice, OnSpend, OnToken, Reply, Request, ToolSpec
from headrace.common.values import from_json
from headrace.config.value_schemas import SchemaValidator
from headrace.llm.models import Models

_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = ToolSpec("get_door_code", "Gives the door code of our office in a city.", _CITY)
_ASK_FOR_CODE = "Use the tool to get the door code of our office in Paris. Then tell me the code."
_ASK_FOR_JSON = 'Name the capital of France, as JSON with the one field "city".'
_CODE = "742"


@dataclass(frozen=True)
class Trials:
    models: Models
    choice: ModelChoice
    timeout: float | None
    on_spend: OnSpend

    async def answer(self) -> None:
        reply = await self._ask(self._request("Reply with the one word: ready"))
        if not reply["message"]["content"].strip():
            raise _wrong(reply, "Its answer was empty.")

    async def tool_call(self) -> None:
        request = self._request(_ASK_FOR_CODE, tools=[_TOOL])
        asked = await self._ask_for_call(request)
        results: list[Message] = [
            {
                "role": "tool",
                "toolCallId": call["id"],
                "name": call["name"],
                "content": f"The code is {_CODE}.",
            }
            for call in asked["toolCalls"]
        ]
        reply = await self._ask(replace(request, messages=[*request.messages, asked, *results]))
        if _CODE not in reply["message"]["content"]:
            raise _wrong(reply, "It called the tool, but did not use the result.")

    async def forced_tool_call(self) -> None:
        await self._ask_for_call(self._request(_ASK_FOR_CODE, tools=[_TOOL], must_call_tool=True))

    async def schema(self) -> None:
        reply = await self._ask(self._request(_ASK_FOR_JSON, output_schema=_CITY))
        if fault := SchemaValidator(_CITY).first_error(_parsed(reply)):
            raise _wrong(reply, f"Its answer does not match the schema. {fault}.")

    async def json_mode(self) -> None:
        choice = replace(self.choice, response_format="json_object")
        _parsed(await self._ask(replace(self._request(_ASK_FOR_JSON), choice=choice)))

    async def stream(self) -> None:
        pieces: list[str] = []
        reply = await self._ask(self._request("Count from one to five, in words."), pieces.append)
        if not "".join(pieces).strip():
            raise _wrong(reply, "Its stream held no text.")

    async def _ask_for_call(self, request: Request) -> Message:
        reply = await self._ask(request)
        if not (calls := reply["message"].get("toolCalls")):
            raise _wrong(reply, "It did not call the tool.")
        if calls[0]["name"] != _TOOL.name or SchemaValidator(_CITY).first_error(calls[0]["arguments"]):
            raise _wrong(reply, "It called the tool with a wrong name or wrong arguments.")
        return reply["message"]

    def _request(self, prompt: str, **more: Any) -> Request:
        messages: list[Message] = [{"role": "user", "content": prompt}]
        return Request(self.choice, messages, "Be brief.", timeout=self.timeout, **more)

    async def _ask(self, request: Request, on_token: OnToken | None = None) -> Reply:
        return await self.models.complete(request, on_token, self.on_spend)


def _parsed(reply: Reply) -> Any:
    try:
        return from_json(reply["message"]["content"])
    except ValueError:
        raise _wrong(reply, "Its answer is not JSON.") from None


def _wrong(reply: Reply, message: str) -> HeadraceError:
    if reply["stop_reason"] == "max_tokens":
        message += ' The reply was cut off, so raise "maxTokens".'
    return HeadraceError("model_reply", message)
