"""ragci replaces rag-ci, so that tool's flags, golden files and adapters keep working."""

from pathlib import Path

from tests.support import numbered_cases, ragci, write, write_jsonl


def test_files_and_flags_written_for_rag_ci():
    passage = {"doc_id": "a", "char_start": 0, "char_end": 4, "text": "text"}
    write_jsonl(
        "golden.jsonl",
        numbered_cases(10, required_passages=lambda n: [passage | {"doc_id": f"a{n}"}]),
    )
    write(
        "ragci_adapter.py",
        """
        from ragci.contract import Answer, Chunk, ParamSpec, RetrievalTrace, Step
        from ragci.contract import TokenUsage, adapter

        @adapter(
            query_time_params=[ParamSpec(name="top_k", values=[2, 5])], primary_metric="recall@2"
        )
        class Rag:
            async def build_index(self, corpus, config):
                assert corpus is None
                return "index"

            async def retrieve(self, query, index, config):
                ids = ["other", "a" + query.split()[1]][: config["top_k"]]
                chunks = [Chunk(text="text", doc_id=d, char_start=0, char_end=4) for d in ids]
                usage = TokenUsage(input_tokens=3)
                steps = [Step(query=query, chunks=chunks)]
                return RetrievalTrace(steps=steps, tokens=usage, cost_usd=0.5)

            def answer(self, query, trace, config):
                raise AssertionError("nothing asked for answers")
        """,
    )
    metrics = ragci("run", "--concurrency", "2", "format=json").json["metrics"]
    assert (metrics["recall@2"]["mean"], metrics["cost_usd"]["mean"]) == (1, 0.5)
    assert ragci("gate", "--update-baseline", "--baseline", "b.json").code == 0
    flags = ["--adapter", "ragci_adapter.py", "--golden=golden.jsonl", "--out", "r.json"]
    assert (
        ragci("run", *flags, "--top-k", "1", "--metric", "recall@2", "--metric", "mrr@2").code == 0
    )
    gate = ["gate", "--run", "r.json", "--baseline", "b.json", "--alpha", "0.01"]
    assert ragci(*gate, "--markdown", "out.md").code == 1
    assert "recall@2" in Path("out.md").read_text(encoding="utf-8")
    assert ragci(*gate, "--min-effect", "1.5").code == 0
