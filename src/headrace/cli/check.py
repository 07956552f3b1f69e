from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from headrace.cli.common import HERE, JsonOption, ProjectOption, call, print_json
from headrace.common.terminal import printable
from headrace.config.problems import Problem, errors_in

commands = typer.Typer()


@commands.command()
def check(
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of a flow file.")] = False,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a drawing of the flows.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Report every fault in the project's files. It runs no flow."""
    from headrace.flow import diagram, json_schema
    from headrace.project.catalog import CATALOG
    from headrace.project.folder import Project
    from headrace.project.layout import EVALS_FOLDER, find_project
    from headrace.project.retired_models import retired_models

    if schema:
        print_json(json_schema.flow_schema(CATALOG))
        return
    checked = Project(find_project(project))
    toolbox = checked.toolbox()
    graph, problems = checked.check(toolbox)
    problems += retired_models(checked, graph)
    if (checked.root / EVALS_FOLDER).is_dir():
        from headrace.evaluation.files import check_evaluations

        problems += check_evaluations(checked.root, graph, toolbox.tools)
    if graph.has_examples:
        from headrace.intents.checks import check_meaning

        problems += check_meaning(graph)
    failed = bool(problems if strict else errors_in(problems))
    if as_json:
        print_json({"ok": not failed, "problems": [asdict(problem) for problem in problems]})
    elif mermaid and not failed:
        print(diagram.mermaid(graph))
    else:
        _print_problems(problems)
        errors = len(errors_in(problems))
        counts = {"flow": len(graph.files), "error": errors, "warning": len(problems) - errors}
        print(", ".join(f"{number} {noun}{'s' * (number != 1)}" for noun, number in counts.items()))
    raise typer.Exit(int(failed))


@commands.command()
def deploy(as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Make the files live. A flow that fails its check keeps its working version."""
    deployment = call(project, "POST", "/deploy", runs_flows=True)
    if as_json:
        print_json(deployment)
    else:
        _print_problems([Problem(**problem) for problem in deployment["problems"]])
        print(f"Live: {', '.join(deployment['flows']) or 'no flows'}.")
        if deployment["heldBack"]:
            print(f"Not deployed: {', '.join(deployment['heldBack'])}.")
    raise typer.Exit(int(not deployment["ok"]))


def _print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems:
        print(printable(str(problem)))
