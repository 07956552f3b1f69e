from tests.processes import until


def saying(text, trigger="start"):
    return f"""
        nodes: [{{type: trigger, name: {trigger}}}, {{type: say, name: say, text: {text}}}]
        edges: [{{source: {trigger}, target: say}}]
    """


async def test_a_broken_flow_keeps_its_working_version_and_stops_no_other(project):
    project.flow(saying("other one", "other"), "other")
    agent = await project.open(saying("one"))
    project.flow("nodes: [{type: nonsense}")
    project.flow(saying("other two", "other"), "other")
    project.flow("edges: 7", "new")
    deployment = await agent.deploy()
    assert (deployment.ok, deployment.held_back) == (False, ["flows/main.yaml", "flows/new.yaml"])
    for _ in range(2):
        assert [(await agent.invoke(name)).response for name in ("start", "other")] == ["one", "other two"]
        agent = await project.open(expect_problems=True)


async def test_a_new_flow_cannot_take_a_live_webhook(project):
    agent = await project.open("nodes: [{type: webhookTrigger, name: hook}]")
    project.flow("nodes: [{type: webhookTrigger, name: hook}]", "a-first")
    assert (await agent.deploy()).flows == ["main"]


async def test_a_change_that_would_break_a_jump_is_held_back(project):
    project.flow(saying("there", "far"), "other")
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: jumpToNode, name: jump, targetNodeId: far}]
        edges: [{source: start, target: jump}]
    """)
    project.flow(saying("there", "renamed"), "other")
    assert (await agent.deploy()).held_back == ["flows/other.yaml"]
    assert (await agent.invoke("start")).response == "there"


async def test_a_run_stays_on_its_version_across_a_deploy_and_a_restart(project):
    flow = """
        nodes: [{type: trigger, name: start}, {type: approval, name: ok}, {type: say, name: say, text: VERSION}]
        edges: [{source: start, target: ok}, {source: ok, target: say}]
    """
    old = await (await project.open(flow.replace("VERSION", "old"))).invoke("start")
    agent = await project.open(flow.replace("VERSION", "new"))
    new = await agent.invoke("start")
    for approval in (await project.api("GET", "/approvals")).json()["items"]:
        await agent.decide(approval["id"], True)
    assert [(await agent.result(run.id)).response for run in (old, new)] == ["old", "new"]


async def test_a_tool_file_that_fails_to_import_disables_only_its_flows(project):
    project.tools("@tool\ndef good(): return 1", "email")
    project.tools("@tool\ndef bad(): ...\nimport absent_module", "bad")
    for name in ("good", "bad"):
        nodes = f"[{{type: trigger, name: {name}}}, {{type: tool, name: t, toolName: {name}}}]"
        project.flow(f"nodes: {nodes}\nedges: [{{source: {name}, target: t}}]", name)
    agent = await project.open(expect_problems=True)
    assert agent.deployment.flows == ["good"]
    assert "tools/bad.py:5: ModuleNotFoundError: No module named 'absent_module'" in project.problems()
    assert (await agent.invoke("good")).output == 1


async def test_no_run_goes_ahead_without_its_trigger_handler(project):
    project.tools("import absent_module\n@on(Event.TRIGGER)\ndef keep_out(event): return False")
    run = await (await project.open(saying("in"), expect_problems=True)).invoke("start")
    assert (run.status, "tools/tools.py:3" in run.error["message"]) == ("failed", True)


async def test_a_deploy_reloads_tools_and_keeps_them_if_they_break(project):
    project.write("tools/_shared.py", "NUMBER = 1")
    project.tools("from _shared import NUMBER\n@tool\ndef number(): return NUMBER")
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: tool, name: t, toolName: number}]
        edges: [{source: start, target: t}]
    """)
    project.write("tools/_shared.py", "NUMBER = 2")
    assert (await agent.deploy()).ok
    project.tools("def broken(:")
    assert not (await agent.deploy()).ok
    assert (await agent.invoke("start")).output == 2


async def test_retention_removes_only_finished_runs(project):
    project.settings("retention: 50ms")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: chat}
          - {type: say, name: ask, text: Well?, humanInTheLoop: true, canStayOnNode: true}
          - {type: trigger, name: gated}
          - {type: approval, name: ok}
        edges: [{source: chat, target: ask}, {source: gated, target: ok}]
    """)
    parked = await agent.invoke("gated")
    await agent.invoke("chat", "Hi", session_id="alex")

    async def only_the_parked_run_is_left():
        return [run["id"] for run in (await project.api("GET", "/runs")).json()["items"]] == [parked.id]

    await until(only_the_parked_run_is_left)
    [session] = (await project.api("GET", "/sessions/alex")).json()["items"]
    assert (session["waitingOn"], len(session["messages"])) == ("main/ask", 2)
