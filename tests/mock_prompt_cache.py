"""Prompt caches that follow the providers' documented rules, and add up what the input would cost.

A token is four characters. Nothing expires, as when each request follows the last within five minutes.
"""

import json
from itertools import accumulate

_MARKS = ("cache_control", "prompt_cache_breakpoint")
_READ, _WRITE = 0.1, 1.25
_LOOK_BACK = 20


def _block(role, content):
    """What a block holds, and whether it is marked as a breakpoint."""
    content = {"text": content} if isinstance(content, str) else content
    plain = {name: value for name, value in content.items() if name not in (*_MARKS, "type")}
    text = plain["text"] if "text" in plain else json.dumps(plain, ensure_ascii=False)
    return f"{role}: {text}", any(mark in content for mark in _MARKS)


def _blocks(body):
    for tool in body.get("tools", ()):
        yield _block("tool", tool)
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
    for message in [
        {"role": "system", "content": system},
        *(body.get("messages") or body.get("input") or body["contents"]),
    ]:
        role = message.get("role") or message["type"]
        content = message.get("content") or message.get("parts") or message.get("output") or []
        for part in [content] if isinstance(content, str) else content:
            yield _block(role, part)
        for call in [message] if role == "function_call" else message.get("tool_calls") or ():
            yield _block(role, call)


class PromptCache:
    def __init__(self):
        self._prefixes = set()
        self.calls = []
        """For each request, its tokens, and their cost in plain input tokens."""

    def ratio(self, start=0, end=None):
        """The cost over the uncached cost, for these calls."""
        tokens, cost = map(sum, zip(*self.calls[start:end], strict=True))
        return cost / tokens

    def charge(self, request):
        body = request.body
        texts, marks = zip(*_blocks(body), strict=True)
        lengths = list(accumulate(len(text) / 4 for text in texts))
        prefixes = list(accumulate(texts, lambda before, text: hash((before, text)), initial=0))[1:]
        marked, everywhere = [place for place, mark in enumerate(marks) if mark], range(len(texts))
        if "contents" in body:  # Gemini caches by itself, at no charge.
            shortest, price, written, readable = 4096, 1, everywhere, everywhere
        elif "input" in body:  # GPT-5.6 and later also write the whole request, unless told not to.
            is_implicit = body.get("prompt_cache_options", {}).get("mode") != "explicit"
            written = [*marked, len(texts) - 1] if is_implicit else marked
            shortest, price, readable = 1024, _WRITE, everywhere if is_implicit else marked
        else:  # Claude looks back from each breakpoint.
            written = [*marked, len(texts) - 1] if "cache_control" in body else marked
            readable = [place for end in written for place in range(max(end - _LOOK_BACK + 1, 0), end + 1)]
            shortest, price = 1024, _WRITE
        read = max((lengths[place] for place in readable if prefixes[place] in self._prefixes), default=0)
        written = [place for place in written if lengths[place] >= shortest]
        stored = max([read, *(lengths[place] for place in written)])
        self._prefixes.update(prefixes[place] for place in written)
        self.calls.append((lengths[-1], read * _READ + (stored - read) * price + lengths[-1] - stored))
