"""Writes exports with each vendor's SDK: `python record_vendors.py FOLDER`.

It needs mlflow-skinny, pandas, sqlalchemy, alembic, langfuse, langsmith and
opentelemetry-exporter-otlp-json-file, and sends nothing anywhere. What a service would return is
built from the recorded spans with the SDK's response models.
"""

import json
import os
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import MagicMock

from record import TURNS

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false"}
os.environ |= {"MLFLOW_TRACKING_USERNAME": "ann", "LOGNAME": "ann"}


def pipeline(traced, on_ask=lambda: None):
    """Two turns of one session. Neither request holds the history."""
    turns = {turn[0]: turn for turn in TURNS}

    @traced("retriever")
    def search(query):
        doc_id, text = turns[query][2]
        return [{"page_content": text, "metadata": {"source": doc_id}}]

    @traced("chain")
    def ask(question):
        on_ask()
        search(question)
        return turns[question][3]

    for question in turns:
        ask(question)


def mlflow(folder):
    import mlflow

    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        mlflow.set_tracking_uri("sqlite:///traces.db")
        pipeline(
            lambda kind: mlflow.trace(span_type=kind.upper()),
            lambda: mlflow.update_current_trace(metadata={"mlflow.trace.session": "s"}),
        )
        last = mlflow.get_last_active_trace_id()
        mlflow.log_feedback(trace_id=last, name="user_feedback", value=False)
        table = mlflow.search_traces()
        texts = {
            "mlflow.csv": table.to_csv(index=False),
            "mlflow.json": table.to_json().replace("\\/", "/"),
            "mlflow.jsonl": "\n".join(
                t.to_json() for t in mlflow.search_traces(return_type="list")
            ),
        }
    for name, text in texts.items():
        (folder / name).write_text(re.sub(r"/[\w/.-]*/(mlruns|record)", r"/srv/\1", text), "utf-8")


def langfuse(folder):
    from langfuse import Langfuse, api, observe, propagate_attributes
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()
    client = Langfuse(
        public_key="p", secret_key="s", span_exporter=exporter, httpx_client=MagicMock()
    )
    with propagate_attributes(session_id="s"):
        pipeline(lambda kind: observe(as_type=kind))
    client.flush()
    spans = exporter.get_finished_spans()
    observations = [
        api.ObservationV2(
            id=f"{span.context.span_id:x}",
            trace_id=f"{span.context.trace_id:x}",
            parent_observation_id=span.parent and f"{span.parent.span_id:x}",
            start_time=datetime.fromtimestamp(span.start_time / 1e9, UTC),
            project_id="p",
            name=span.name,
            session_id=span.attributes["session.id"],
            type=span.attributes["langfuse.observation.type"].upper(),
            input=span.attributes["langfuse.observation.input"],
            output=span.attributes["langfuse.observation.output"],
        )
        for span in spans
    ]
    last, times = observations[-1], ("timestamp", "created_at", "updated_at")
    score = api.ScoreV3_Categorical(
        **{"id": "s", "project_id": "p", "source": "API", "environment": "default"},
        **dict.fromkeys(times, last.start_time),
        name="user-feedback",
        value="thumbs_down",
        subject=api.ScoreSubjectV3_Observation(id=last.id, trace_id=last.trace_id),
    )
    (folder / "langfuse").mkdir(exist_ok=True)
    for name, rows in (("observations", observations), ("scores", [score])):
        page = {"data": [json.loads(row.json()) for row in rows], "meta": {}}
        (folder / f"langfuse/{name}.json").write_text(json.dumps(page) + "\n", "utf-8")
    (folder / "langfuse_spans.jsonl").write_text(
        "".join(span.to_json(indent=None) + "\n" for span in spans), "utf-8"
    )


def langsmith(folder):
    from langsmith import get_current_run_tree, traceable, tracing_context
    from langsmith.types import Run

    roots = []
    with tracing_context(enabled="local", client=MagicMock()):
        pipeline(
            lambda kind: traceable(run_type=kind), lambda: roots.append(get_current_run_tree())
        )
    poor = {"user_score": {"n": 1, "avg": 0}}
    items = [
        Run(
            **{name: getattr(run, name) for name in ("name", "inputs", "outputs", "start_time")},
            id=str(run.id),
            trace_id=str(run.trace_id),
            run_type=run.run_type.upper(),
            is_root=run is root,
            parent_run_ids=[] if run is root else [str(root.id)],
            thread_id="s",
            feedback_stats=poor if run is roots[-1] else None,
        ).model_dump(mode="json", exclude_none=True)
        for root in roots
        for run in (root, *root.child_runs)
    ]
    (folder / "langsmith_page.json").write_text(json.dumps({"items": items}) + "\n", "utf-8")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    for record in (langsmith, langfuse, mlflow):
        record(out)
