from pathlib import Path
from typing import Annotated

import typer

from headrace import starters
from headrace.cli.common import HERE, ProjectOption

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path | None, typer.Argument(help="Where to create it.  [default: .]")] = None,
    starter: Annotated[
        str,
        typer.Option(
            "--starter",
            "--template",
            "-t",
            help="chat, support, factory or browser.",
            autocompletion=starters.names,
        ),
    ] = "chat",
    project: ProjectOption = HERE,
) -> None:
    """Create a project from a starter. No file is overwritten."""
    folder = folder or project
    model = starters.create(folder, starter)
    print(f"Created the {starter} starter in {folder.resolve()}, with the model {model}.")
    if model == starters.LOCAL_MODEL:
        print(
            "No provider's key is in the environment, so it uses a small local model, which is fit for chat and for\n"
            "simple choices. For a better one, run `headrace keys set openai` (or anthropic, or gemini) and change\n"
            f"`model` in {folder / 'headrace.yaml'}, for example to {starters.HOSTED_MODELS['OPENAI_API_KEY']}."
        )
    command = "simulate" if starter == "factory" else "serve"
    where = f'"{folder}"' if " " in str(folder) else folder
    print(f"Next: headrace {command}" + ("" if folder == Path() else f" --project {where}"))
