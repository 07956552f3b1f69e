import sys
from typing import Annotated

import typer

from headrace.cli.common import HERE, JsonOption, ProjectOption, call, path_part, print_json, print_listing

commands = typer.Typer()
keys = typer.Typer(no_args_is_help=True, help="Store providers' keys and named secrets, encrypted.")
commands.add_typer(keys, name="keys")
Name = Annotated[str, typer.Argument(help="A provider, or the NAME of a ${secret.NAME}.")]


@keys.command("set")
def set_key(
    name: Name,
    value: Annotated[str | None, typer.Argument(help="Leave it out to be asked, or pipe it in.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Store a key. A running server uses it at once."""
    if value is None:
        value = (
            typer.prompt("Key", hide_input=True)
            if sys.stdin.isatty()
            else sys.stdin.buffer.read().decode("utf-8-sig")
        )
    stored = call(project, "PUT", f"/keys/{path_part(name)}", {"value": value})
    use = f"It goes only to {stored['address']}." if stored["address"] else f"Use it as ${{secret.{name}}}."
    print(f"Stored {name}. {use}")


@keys.command("list")
def list_keys(as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """List providers and secrets, and where each key comes from."""
    print_listing(call(project, "GET", "/keys"), ("name", "kind", "source", "address"), as_json, "No keys.")


@keys.command()
def validate(name: Name, as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Try a provider's key, and list the models that it may use."""
    found = call(project, "POST", f"/keys/{path_part(name)}/validate")
    if as_json:
        print_json(found)
    else:
        print(f"The key for {name} works. Models:", *found["models"], sep="\n  ")


@keys.command()
def remove(name: Name, project: ProjectOption = HERE) -> None:
    """Delete a stored key."""
    call(project, "DELETE", f"/keys/{path_part(name)}")
    print(f"Removed {name}.")
