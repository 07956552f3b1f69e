import json
import textwrap

import pytest

from headrace.evaluation.files import Evaluation
from headrace.evaluation.running import EvaluationOptions, evaluate
from tests.mock_models import Call

SHOP = """
    nodes:
      - {type: webhookTrigger, name: chat, path: chat}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
"""
TOOLS = """
    from pathlib import Path

    @tool(once_key="{{order}}", approval={"when": "order === 'big'"})
    def refund(ctx: Context, order: str):
        with Path(__file__).with_name("paid.txt").open("a") as paid:
            print(order, ctx.idempotency_key, file=paid)
        return f"paid {order}"
"""


def shop_model(request):
    """Refunds the order in "refund ORDER", repeats a tool's result, and echoes all else."""
    last = request.body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("refund "):
        return Call("refund", {"order": last["content"].split()[1]})
    return f"You said {last['content']}"


def verdict(met, reason="Because."):
    return json.dumps({"reason": reason, "met": met})


class Shop:
    def __init__(self, project):
        self.project = project
        self.progress = []

    def write(self, text):
        self.project.write("evals/a.yaml", textwrap.dedent(text))
        return Evaluation.read(self.project.root, self.project.root / "evals/a.yaml")

    async def evaluate(self, text, **options):
        async def open_agent():
            return self.project.agent

        root, chosen = self.project.root, EvaluationOptions(**options)
        return await evaluate(root, self.write(text), chosen, open_agent, self.progress.append)

    async def trials(self, text, **options):
        [variant] = (await self.evaluate(text, **options))["variants"]
        return [trial for case in variant["cases"] for trial in case["trials"]]

    @property
    def paid(self):
        path = self.project.root / "tools/paid.txt"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def shop(project, mock):
    project.flow(SHOP + "    edges: [{source: chat, target: agent}]")
    project.tools(TOOLS)
    mock.answer = shop_model
    return Shop(project)
