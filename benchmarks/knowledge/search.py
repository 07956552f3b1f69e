import shutil
from statistics import mean

from benchmarks.harness.contenders import HEADRACE
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario
from benchmarks.knowledge.projects import load, ndcg_at_10, project_with, records, run_script

PEERS = ("LangChain", "LlamaIndex")
COLLECTIONS = {
    "cranfield": "Cranfield",
    "xquad-en": "XQuAD English",
    "xquad-de": "XQuAD German",
    "xquad-zh": "XQuAD Chinese",
}
INDEXING, SEARCHING = "Indexing, CPU (s)", "A search, CPU (ms)"


@scenario()
async def search_quality(bench: Bench) -> None:
    """How well the default settings rank public collections, and tell that nothing is relevant."""
    off_topic = [each["text"] for each in records(bench, "banking77-test")[::15]]
    for name, title in COLLECTIONS.items():
        collection = load(bench, name)
        questions = [text for text, _ in collection.questions]
        with project_with(collection.documents, questions + off_topic) as project:
            found = run_script(HEADRACE, "with_headrace", project, "model")["found"]
        values = {
            "nDCG@10": ndcg_at_10(collection, found),
            "Its questions that find nothing (%)": 100 * mean(not each for each in found[: len(questions)]),
            "Banking questions that find nothing (%)": 100
            * mean(not each for each in found[len(questions) :]),
        }
        bench.figures.record(title, values)


@scenario(
    *(Ratio("Indexing documents, CPU", INDEXING, peer, 2) for peer in PEERS),
    *(Ratio("Searching documents, CPU", SEARCHING, peer, 2) for peer in PEERS),
)
async def search_speed(bench: Bench) -> None:
    """Indexing and searching Cranfield beside LangChain and LlamaIndex, with the same model."""
    collection = load(bench, "cranfield")
    count = len(collection.questions)
    with project_with(collection.documents, [text for text, _ in collection.questions]) as project:
        for contender in (HEADRACE, *PEERS) if bench.options.with_peers else (HEADRACE,):
            for mode, label in (("model", "{}"), ("instant", "Without the model: {}")):
                shutil.rmtree(project / ".headrace", ignore_errors=True)
                done = run_script(contender, f"with_{contender.lower()}", project, mode)
                values = {INDEXING: done["indexing"], SEARCHING: done["searching"] / count * 1e3}
                if "searching in FAISS" in done:
                    values["A search in FAISS, CPU (ms)"] = done["searching in FAISS"] / count * 1e3
                if mode == "model":
                    values |= {
                        "Peak memory (MiB)": done["memory"],
                        "nDCG@10": ndcg_at_10(collection, done["found"]),
                    }
                bench.figures.record(contender, {label.format(name): value for name, value in values.items()})


@scenario()
async def many_passages(bench: Bench) -> None:
    """Searching 10,000 and a million made-up passages."""
    for count in (bench.size(10_000, 1000), bench.size(1_000_000, 20_000)):
        with project_with({}, []) as project:
            filled = run_script(HEADRACE, "synthetic", project, "fill", str(count))
            searched = run_script(HEADRACE, "synthetic", project, "search")
            size = sum(file.stat().st_size for file in project.glob(".headrace/knowledge.db*"))
        values = {
            "A search, CPU (ms)": searched["median"] * 1e3,
            "A search, p99 of CPU (ms)": searched["p99"] * 1e3,
            "A search without the model, CPU (ms)": searched["bare"] * 1e3,
            "The first search, CPU (ms)": searched["first"] * 1e3,
            "Peak memory when searching (MiB)": searched["memory"],
            "Peak memory when indexing (MiB)": filled["memory"],
            "On disk (MB)": size / 1e6,
        }
        bench.figures.record(f"{count:,} passages", values)
