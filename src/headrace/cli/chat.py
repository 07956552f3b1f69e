import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.cli.common import HERE, ProjectOption, printable, run
from headrace.errors import HeadraceError

if TYPE_CHECKING:
    from rich.console import Console

    from headrace.cli.connection import Connection

commands = typer.Typer()
_HELP = (
    "/attach FILE adds an image to your next message, /memory shows memory, /new starts over, /quit leaves."
)


@commands.command()
def chat(
    trigger: Annotated[str | None, typer.Argument(help="Needed if the project has several.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session.")] = None,
    input: Annotated[str, typer.Option(metavar="JSON", help="More fields to send with each message.")] = "{}",
    project: ProjectOption = HERE,
) -> None:
    """Talk to a flow in the terminal, and watch its nodes and tool calls."""
    from headrace.cli.common import parse_json

    fields = parse_json(input, "--input")
    if not isinstance(fields, dict):
        raise HeadraceError("usage", "--input needs a JSON object.")
    run(_chat(project, trigger, session, fields))


async def _chat(project: Path, trigger: str | None, session: str | None, fields: dict[str, Any]) -> None:
    from rich.console import Console

    from headrace.cli.connection import connect
    from headrace.tools.calling import call

    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    async with connect(project, runs_flows=True) as api:
        if api.agent:
            await api.agent.warm_up(progress=True)
        talk = _Talk(console, api, await _chat_trigger(api, trigger), session, fields)
        console.print(f"Talking to {talk.trigger['id']} as session {talk.session}.\n{_HELP}", style="dim")
        while True:
            try:
                line = (await call(console.input, "\nyou> ", markup=False)).strip()
            except EOFError:
                return
            if line in ("/quit", "/exit"):
                return
            try:
                await talk.handle(line)
            except (HeadraceError, OSError) as error:
                console.print(printable(str(error)), style="red")


async def _chat_trigger(api: "Connection", name: str | None) -> dict[str, Any]:
    triggers = (await api.call("GET", "/deploy"))["triggers"]
    named = [each for each in triggers if name in (each["id"], each["id"].partition("/")[2])]
    found = named if name else [each for each in triggers if each["isChat"]]
    if len(found) != 1:
        raise HeadraceError(
            "usage", f"Name a trigger: {', '.join(each['id'] for each in triggers) or 'there is none'}."
        )
    return dict(found[0])


class _Talk:
    def __init__(
        self,
        console: "Console",
        api: "Connection",
        trigger: dict[str, Any],
        session: str | None,
        fields: dict[str, Any],
    ) -> None:
        self.console, self.api, self.trigger, self.fields = console, api, trigger, fields
        self.session = session or _new_session()
        self.memory: dict[str, Any] = {}
        self.attachments: list[dict[str, Any]] = []
        self.is_mid_line = False

    async def handle(self, line: str) -> None:
        import mimetypes

        match line.split(maxsplit=1):
            case ["/attach", file]:
                path = Path(file.strip("'\"")).expanduser()
                media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
                self.attachments.append({"data": path.read_bytes(), "mediaType": media_type})
            case ["/memory"]:
                self.console.print_json(data=self.memory, default=repr)
            case ["/new"]:
                self.session, self.memory = _new_session(), {}
                self._aside(f"New session {self.session}.")
            case ["/help" | "/attach"]:
                self._aside(_HELP)
            case [_, *_]:
                await self._send(line)

    async def _send(self, message: str) -> None:
        body = dict.fromkeys(self.trigger["idFields"], self.session) | self.fields | {"message": message}
        attachments, self.attachments = self.attachments, []
        is_plain = self.trigger["type"] == "trigger" and len(body) == 1 and not attachments
        input = message if is_plain else body | ({"attachments": attachments} if attachments else {})
        async for event in self.api.stream(self.trigger["id"], input, self.session):
            self._show(event)

    def _show(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "node", "node": node} if node != self.trigger["id"].partition("/")[2]:
                self._aside(f"· {node}")
            case {"type": "tool", "name": name, "arguments": arguments}:
                self._aside(
                    f"  {name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})", "yellow"
                )
            case {"type": "token", "text": text}:
                self._write(text)
            case {"type": "message", "text": text}:
                if not self.is_mid_line:
                    self._write(text)
                self._end_line()
            case {"type": "done", "run": result}:
                self.memory = result["memory"]
                self._conclude(result)
            case {"type": "error", "error": message}:
                self._aside(message, "red")

    def _conclude(self, result: dict[str, Any]) -> None:
        if result["error"]:
            self._aside(f"{result['error']['node']} failed: {result['error']['message']}", "red")
        elif result["status"] not in ("waiting", "completed"):
            hint = {"approval": ": see headrace approvals", "uncertain": ": see headrace runs resolve"}
            self._aside(
                f"Run {result['id']} is {result['status']}{hint.get(result['status'], '')}.", "yellow"
            )
        elif result["response"] is None:
            self._aside(result["reply"]["body"] if result["reply"] else "(no reply)", "none")

    def _write(self, text: str) -> None:
        if not self.is_mid_line:
            self.console.print("agent> ", style="bold cyan", end="")
        self.console.print(printable(text), end="")
        self.is_mid_line = True

    def _end_line(self) -> None:
        if self.is_mid_line:
            self.console.print()
        self.is_mid_line = False

    def _aside(self, text: str, style: str = "dim") -> None:
        self._end_line()
        self.console.print(printable(text), style=style)


def _new_session() -> str:
    return f"chat-{secrets.token_hex(8)}"
