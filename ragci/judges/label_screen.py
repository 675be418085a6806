"""Shows a person one answer, and reads their grade. The judge's score is never shown."""

import sys
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from ragci.judges.labelling import Labelling
from ragci.text.wording import printable


def label_in_terminal(labelling: Labelling) -> None:
    """No answer can be skipped, or the labelled ones would not be a random sample."""
    queue, done = labelling.queue(), 0
    wanted = labelling.labelled + len(queue)
    while done < len(queue):
        heading = f"{labelling.metric}: {labelling.labelled + 1} of {wanted}"
        grade = _ask(heading, labelling.shown(queue[done]), labelling.grades)
        if grade == "q":
            return
        if grade != "u":
            labelling.grade(queue[done], grade)
            done += 1
        elif done:
            done -= 1
            labelling.grade(queue[done], None)


def _ask(heading: str, parts: list[tuple[str, str]], grades: Mapping[str, str]) -> str:
    """One of `grades`, `u` to undo or `q` to stop. Lines are read, so they may be piped in."""
    console = Console(stderr=True)
    console.print()
    console.rule(Text(printable(heading)))
    for label, text in parts:
        console.print(Text(label, "bold cyan"), Text(printable(text)), sep="\n", end="\n\n")
    for grade, meaning in grades.items():
        console.print(Text.assemble((f"{grade:>5}  ", "bold"), printable(meaning)))
    allowed = {grade.casefold(): grade for grade in (*grades, "u", "q")}
    while True:
        console.print(Text(f"Grade ({', '.join(grades)}), u to undo or q to stop: "), end="")
        typed = (sys.stdin.readline() or "q").strip().casefold().replace(",", ".")
        if typed in allowed:
            return allowed[typed]
