"""A conversation in the terminal: what the user types goes to a flow, and its events are shown as they come."""

import asyncio
import mimetypes
import secrets
from pathlib import Path
from typing import Any

from rich.console import Console

from headrace.cli.connection import Connection
from headrace.common.terminal import printable
from headrace.store.rows import UNFINISHED

PROMPT = "\nyou> "
HELP = (
    "/attach FILE adds an image to your next message, /memory shows memory, /new starts over, /quit leaves."
)
_GOES_ON_LATER = {*UNFINISHED} - {"confirmation"}
"""What a run says after its question comes with the message that answers it."""
_STATUS_HINTS = {
    "approval": "waits for an operator: see headrace approvals",
    "handover": "is with staff: see headrace handovers",
    "uncertain": "is uncertain: see headrace runs resolve",
}


class TerminalChat:
    def __init__(
        self,
        console: Console,
        api: Connection,
        trigger: dict[str, Any],
        session: str | None,
        fields: dict[str, Any],
    ) -> None:
        self.console, self.api, self.trigger, self.fields = console, api, trigger, fields
        self.session = session or _new_session()
        self.memory: dict[str, Any] = {}
        self.attachments: list[dict[str, Any]] = []
        self.is_mid_line = False
        self._following: list[asyncio.Task[None]] = []

    def stop_following(self) -> None:
        for task in self._following:
            task.cancel()

    async def _follow(self, run: dict[str, Any]) -> None:
        """Wait for a run that needs an operator, and show what it says when it continues."""
        said = run["response"] or ""
        while run["status"] in _GOES_ON_LATER:
            await asyncio.sleep(0.5)
            run = await self.api.call("GET", f"/runs/{run['id']}")
            if late := (run["response"] or "").removeprefix(said).strip():
                said = run["response"]
                self.console.print()
                self._show({"type": "message", "text": late})
                if run["status"] in _GOES_ON_LATER:
                    self.console.print(PROMPT, end="")
        self._show({"type": "done", "run": run})
        self.console.print(PROMPT, end="")

    async def handle(self, line: str) -> None:
        match line.split(maxsplit=1):
            case ["/attach", file]:
                path = Path(file.strip("'\"")).expanduser()
                media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
                self.attachments.append({"data": path.read_bytes(), "mediaType": media_type})
            case ["/memory"]:
                self.console.print_json(data=self.memory, default=repr)
            case ["/new"]:
                self.session, self.memory = _new_session(), {}
                self._print_note(f"New session {self.session}.")
            case ["/help" | "/attach"]:
                self._print_note(HELP)
            case [_, *_]:
                await self._send(line)

    async def _send(self, message: str) -> None:
        body = dict.fromkeys(self.trigger["idFields"], self.session) | self.fields | {"message": message}
        attachments, self.attachments = self.attachments, []
        is_plain = self.trigger["isManual"] and len(body) == 1 and not attachments
        input = message if is_plain else body | ({"attachments": attachments} if attachments else {})
        has_spoken = False
        async for event in self.api.stream(self.trigger["id"], input, self.session):
            # The answer to a confirmation is said by the run that asked, so it comes only at the end.
            if event["type"] == "done" and event["run"]["response"] and not has_spoken:
                self._show({"type": "message", "text": event["run"]["response"]})
            has_spoken |= event["type"] == "message"
            self._show(event)

    def _show(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "node", "node": node} if node != self.trigger["id"].partition("/")[2]:
                self._print_note(f"· {node}")
            case {"type": "tool", "name": name, "arguments": arguments}:
                self._print_note(
                    f"  {name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})", "yellow"
                )
            case {"type": "token", "text": text}:
                self._write(text)
            case {"type": "reset"}:
                self._print_note("The model starts its answer again.")
            case {"type": "message", "text": text}:
                if not self.is_mid_line:
                    self._write(text)
                self._end_line()
            case {"type": "done", "run": result}:
                self.memory = result["memory"]
                self._show_result(result)
            case {"type": "error", "error": message}:
                self._print_note(message, "red")

    def _show_result(self, result: dict[str, Any]) -> None:
        if result["error"]:
            self._print_note(f"{result['error']['node']} failed: {result['error']['message']}", "red")
        elif result["status"] not in ("waiting", "confirmation", "completed"):
            hint = _STATUS_HINTS.get(result["status"], f"is {result['status']}")
            self._print_note(f"Run {result['id']} {hint}.", "yellow")
            if result["status"] in UNFINISHED:
                self._following.append(asyncio.create_task(self._follow(result)))
        elif result["response"] is None:
            self._print_note(result["reply"]["body"] if result["reply"] else "(no reply)", "none")

    def _write(self, text: str) -> None:
        if not self.is_mid_line:
            self.console.print("agent> ", style="bold cyan", end="")
        self.console.print(printable(text), end="")
        self.is_mid_line = True

    def _end_line(self) -> None:
        if self.is_mid_line:
            self.console.print()
        self.is_mid_line = False

    def _print_note(self, text: str, style: str = "dim") -> None:
        self._end_line()
        self.console.print(printable(text), style=style)


def _new_session() -> str:
    return f"chat-{secrets.token_hex(8)}"
