from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.cli.common import HERE, ProjectOption, parse_json, run
from headrace.cli.completion import triggers
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

if TYPE_CHECKING:
    from headrace.cli.connection import Connection

commands = typer.Typer()


@commands.command()
def chat(
    trigger: Annotated[
        str | None, typer.Argument(help="Needed if the project has several.", autocompletion=triggers)
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Continue this session.")] = None,
    input: Annotated[str, typer.Option(metavar="JSON", help="More fields to send with each message.")] = "{}",
    project: ProjectOption = HERE,
) -> None:
    """Talk to a flow, and watch its nodes and tool calls."""
    fields = parse_json(input, "--input")
    if not isinstance(fields, dict):
        raise HeadraceError("usage", "--input needs a JSON object.")
    run(_chat(project, trigger, session, fields))


async def _chat(project: Path, trigger: str | None, session: str | None, fields: dict[str, Any]) -> None:
    from rich.console import Console

    from headrace.cli.chat.terminal import HELP, PROMPT, TerminalChat
    from headrace.cli.connection import connect
    from headrace.tools.threads import in_thread

    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    async with connect(project, runs_flows=True) as api, AsyncExitStack() as stack:
        if api.agent:
            from headrace.server.http import serving

            # The chat has locked the project, so it must serve the API for commands in other terminals.
            listener = stack.enter_context(serving.listen("127.0.0.1", 0))
            await stack.enter_async_context(serving.answering(api.agent, listener))
            await api.agent.warm_up()
        terminal = TerminalChat(console, api, await _chat_trigger(api, trigger), session, fields)
        stack.callback(terminal.stop_following)
        console.print(
            f"Talking to {terminal.trigger['id']} as session {terminal.session}.\n{HELP}", style="dim"
        )
        while True:
            try:
                line = (await in_thread(lambda: console.input(PROMPT, markup=False)).future).strip()
            except EOFError:
                return
            if line in ("/quit", "/exit"):
                return
            try:
                await terminal.handle(line)
            except (HeadraceError, OSError) as error:
                console.print(printable(str(error)), style="red")


async def _chat_trigger(api: "Connection", name: str | None) -> dict[str, Any]:
    live = (await api.call("GET", "/deploy"))["triggers"]
    named = [each for each in live if name in (each["id"], each["id"].partition("/")[2])]
    chats = [each for each in live if each["isChat"]]
    found = named if name else [each for each in chats if each["type"] == "chatTrigger"] or chats
    if len(found) != 1:
        raise HeadraceError(
            "usage", f"Name a trigger: {', '.join(each['id'] for each in live) or 'there is none'}."
        )
    return dict(found[0])
