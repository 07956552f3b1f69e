from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.cli.common import HERE, JsonOption, ProjectOption, print_json, run
from headrace.cli.progress import progress
from headrace.common.terminal import printable

if TYPE_CHECKING:
    from headrace.doctor.examination import Report
    from headrace.doctor.probe import Spend

commands = typer.Typer()


@commands.command()
def doctor(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Only these: a name, a provider, or a kind such as model or channel."),
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="For each check.")] = 60,
    download: Annotated[bool, typer.Option("--download", help="Download missing local models.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Try the project's models, channels and servers for real. It sends no message."""
    from headrace.doctor.examination import examine
    from headrace.project.layout import find_project

    running = ["the project"]

    def show(latest: list[str]) -> None:
        running[:] = latest

    with progress(lambda: f"Trying {', '.join(running)}"):
        root = find_project(project)
        report = run(examine(root, names or (), seconds=timeout, may_download=download, on_progress=show))
    if as_json:
        print_json(_to_json(report))
    else:
        _print_report(report)
    raise typer.Exit(int(report.count("fault") > 0))


def _to_json(report: "Report") -> dict[str, Any]:
    spend = report.spend
    return {
        "ok": not report.count("fault"),
        "items": [
            {
                "kind": each.kind,
                "name": each.name,
                "usedBy": each.used_by,
                "checks": [*map(asdict, each.findings)],
            }
            for each in report.results
        ],
        "usage": {
            "calls": spend.calls,
            "tokens": spend.tokens,
            "cost": spend.cost,
            "unpricedCalls": spend.unpriced_calls,
        },
    }


def _print_report(report: "Report") -> None:
    if not report.results:
        print("This project reaches nothing that can be tried.")
        return
    for result in report.results:
        users = f" (for {', '.join(result.used_by)})" if result.used_by else ""
        print(printable(f"{result.kind} {result.name}{users}"))
        for finding in result.findings:
            told = f": {' '.join(finding.message.split())}" if finding.message else ""
            print(printable(f"  {finding.status:7}  {finding.check}{told}"))
            if finding.fix:
                print(printable(f"{'':11}{finding.fix}"))
    faults, warnings = _count(report.count("fault"), "fault"), _count(report.count("warning"), "warning")
    print(f"\n{report.count('ok')} ok, {faults}, {warnings}")
    if report.spend.calls:
        print(_bill(report.spend))


def _bill(spend: "Spend") -> str:
    used = f"{_count(spend.calls, 'model call')} used {_count(spend.tokens, 'token')}"
    if spend.unpriced_calls == spend.calls:
        return f"{used}. Their price is not known."
    rest = f", without {spend.unpriced_calls} whose price is not known" if spend.unpriced_calls else ""
    return f"{used}, and cost ${spend.cost:.4f}{rest}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
