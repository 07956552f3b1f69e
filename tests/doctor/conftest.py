import pytest

from headrace.doctor.examination import examine


@pytest.fixture
def doctor(project):
    """Gives each finding, by the names of its probe and its check."""

    async def findings(*names, **options):
        report = await examine(project.root, names, **options)
        return {(result.name, each.check): each for result in report.results for each in result.findings}

    return findings
