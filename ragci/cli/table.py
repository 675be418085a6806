"""The commands, and the flags that stand for overrides."""

from typing import Literal, NamedTuple


class CommandInfo(NamedTuple):
    module: str
    """Under `ragci`. It has `execute(project)`, `OUTPUT`, and `plan(project)` for a dry run."""
    summary: str
    examples: tuple[str, ...] = ("",)
    sections: tuple[str, ...] = ()
    """The config sections that its help lists."""
    adapter_use: Literal["never", "if_configured", "always"] = "never"
    reports: bool = False
    """Whether it writes the reports that `report=` names."""


_RUNNING = ("golden", "corpus", "adapter", "metrics", "runner")

COMMANDS = {
    "demo": CommandInfo(
        "cli.demo", "See a regression blocked and noise let through. No key, no download."
    ),
    "init": CommandInfo(
        "hosts.init",
        "Write a project for the documents here, or a sample. Overwrites nothing.",
        ("", "corpus.path=docs", "init.ci=gitlab"),
        ("init",),
    ),
    "run": CommandInfo(
        "gate.run",
        "Run the pipeline on the golden set, and show each metric with its interval.",
        ("corpus.path=docs", "adapter.file=rag.py metrics.primary=ndcg@10", "judge=helpfulness"),
        _RUNNING,
        "always",
        reports=True,
    ),
    "explain": CommandInfo(
        "explain.command",
        "Find out why questions fail today, and what to fix first.",
        ("", "report=html", "runner.answers=true"),
        (*_RUNNING, "report"),
        "always",
        reports=True,
    ),
    "baseline": CommandInfo(
        "gate.baseline",
        "Record what the gate compares against.",
        ("", "gate.run=.ragci/run.json"),
        (*_RUNNING, "gate"),
        "always",
        reports=True,
    ),
    "gate": CommandInfo(
        "gate.command",
        "Compare with the baseline, and exit 1 on a drop that is real and large enough.",
        ("", "gate.metrics=[ndcg@10] gate.slices=[source]", "gate.baseline_ref=origin/main"),
        ("gate", "stats", *_RUNNING, "report"),
        "if_configured",
        reports=True,
    ),
    "accept": CommandInfo(
        "gate.accept",
        "Record the baseline with a reason, so that the gate passes an intended change.",
        ('reason="Halves the cost per answer"',),
        (*_RUNNING, "gate"),
        "always",
        reports=True,
    ),
    "history": CommandInfo(
        "explain.history",
        "Show each baseline in git's history, with its reason and its means.",
        ("", "report=html"),
        ("report",),
    ),
    "diff": CommandInfo(
        "explain.diff",
        "Show which questions changed between two runs, and why.",
        ("", "diff.before=old.json diff.after=new.json"),
        ("diff",),
        reports=True,
    ),
    "blame": CommandInfo(
        "explain.blame",
        "After a blocked gate, revert each changed setting in turn to find the one that hurt.",
        ("", "gate.baseline_ref=origin/main"),
        ("blame",),
        "always",
    ),
    "power": CommandInfo(
        "gate.power",
        "Say how small a drop this golden set can catch, and what a smaller one needs.",
        ("", "power.drop=0.03"),
        ("power",),
    ),
    "sweep": CommandInfo(
        "sweep.multirun",
        "Find better settings without paying for the whole grid.",
        ("+experiment=chunking", "adapter.index.chunk_size=200,400,800 dry_run=true"),
        ("sweep", *_RUNNING),
        "always",
        reports=True,
    ),
    "report": CommandInfo(
        "report.outcome",
        "Write the last result's reports again.",
        ("report=[markdown,html]",),
        ("report",),
    ),
    "golden import": CommandInfo(
        "golden.import_command",
        "Add or update questions from another tool's file or a spreadsheet.",
        ("golden.source=questions.csv corpus.path=docs",),
        ("golden", "corpus"),
    ),
    "golden export": CommandInfo(
        "golden.sheets",
        "Write the golden set as a sheet that imports again.",
        ("golden.out=golden.xlsx",),
        ("golden",),
    ),
    "golden check": CommandInfo(
        "golden.check",
        "Find stale anchors, duplicates and gaps in the golden set.",
        ("",),
        ("golden", "corpus"),
    ),
    "golden anchor": CommandInfo(
        "golden.anchor",
        "Find each passage in the corpus, also after documents changed.",
        ("corpus.path=docs",),
        ("golden", "corpus"),
    ),
    "golden gen": CommandInfo(
        "golden.gen",
        "Have a model write candidate questions.",
        ("corpus.path=docs llm.max_cost=2",),
        ("golden", "corpus", "llm"),
    ),
    "golden review": CommandInfo(
        "golden.review",
        "Accept, edit or reject candidates.",
        ("", "report=html", "review.decisions=review.json"),
        ("review", "golden", "corpus"),
    ),
    "golden pool": CommandInfo(
        "gate.pool_command",
        "Have the results of missed and unlabelled questions rated.",
        ("", "golden.propose=model golden.accept_all=true"),
        ("golden", "corpus", "llm"),
        "if_configured",
    ),
    "golden coverage": CommandInfo(
        "golden.coverage",
        "Say where real questions land that the golden set doesn't test.",
        ("golden.source=traces.json", "golden.source=log.csv report=html"),
        ("golden", "corpus"),
        "if_configured",
    ),
    "judge calibrate": CommandInfo(
        "judges.calibration",
        "Test a judge against known examples, itself and people's labels.",
        ("judge=helpfulness", "judge=helpfulness calibrate.labels=labels.csv"),
        ("calibrate", "llm"),
        reports=True,
    ),
    "judge label": CommandInfo(
        "judges.label",
        "Label a random sample of a run's answers, for calibration.",
        ("judge=helpfulness", "judge=helpfulness report=html"),
        ("calibrate", "review"),
    ),
    "judge compare": CommandInfo(
        "gate.compare",
        "Have a judge choose between two runs' answers.",
        ("",),
        ("compare", "llm"),
        reports=True,
    ),
    "judge log": CommandInfo(
        "judges.log", "List, show or export logged model calls.", ("",), ("log",)
    ),
}

FLAGS_WITH_A_VALUE = {
    "--adapter": ("adapter=python", "adapter.file={}"),
    "--golden": ("golden.path={}",),
    "--corpus": ("corpus.path={}",),
    "--metric": ("metrics.primary={}",),
    "--top-k": ("adapter.query.top_k={}",),
    "--out": ("runner.out={}",),
    "--concurrency": ("runner.concurrency={}",),
    "--retries": ("runner.retries={}",),
    "--baseline": ("gate.baseline={}",),
    "--run": ("gate.run={}",),
    "--min-effect": ("gate.min_effect={}",),
    "--alpha": ("gate.alpha={}",),
    "--markdown": ("report.markdown.path={}",),
    "--report": ("report.html.path={}",),
    "--judge-model": ("llm.model={}",),
    "--max-cost": ("llm.max_cost={}", "runner.max_cost={}"),
    "--eta": ("sweep.policy=classic", "sweep.eta={}"),
    "--min-cases": ("sweep.first_rung={}",),
    "--holdout": ("sweep.holdout={}",),
    "--extrapolate-to": ("sweep.extrapolate_to={}",),
    "--config-dir": ("config_dir={}",),
    "--seed": ("seed={}",),
}
SWITCHES = {
    "--judge": ("judge=[faithfulness,helpfulness]",),
    "--resume": ("runner.resume=true",),
    "--dry-run": ("dry_run=true",),
}
