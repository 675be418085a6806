"""`ragci golden check`"""

from functools import partial
from pathlib import Path

from ragci.commands.context import Context, Outcome
from ragci.commands.golden_files import command_line
from ragci.core.findings import Findings
from ragci.gate.pairing import slices_of
from ragci.golden.checking import check
from ragci.report.findings_view import findings_view
from ragci.runner.scoring import strata_of
from ragci.stats.rule import Rule
from ragci.store.candidates import GoldenStore
from ragci.store.corpus import open_corpus
from ragci.store.golden import read_golden

OUTPUT = Findings


def execute(context: Context) -> Outcome:
    settings = context.settings
    store = GoldenStore(Path(settings.golden.path))
    cases = read_golden(store.path)
    findings = check(
        cases,
        [slices_of(strata_of(case)) for case in cases],
        open_corpus(settings.corpus, context.console.warn),
        Rule.of(settings).fewest_groups(),
        len(store.read().waiting),
    )
    questions = {case.id: case.question for case in cases}
    return Outcome(findings, findings_view(findings, questions, partial(command_line, context)))
