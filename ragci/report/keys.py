"""One key press, or one edited line, from the person at the terminal."""

import sys
from collections.abc import Collection

from prompt_toolkit import Application, PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import DummyOutput, create_output

from ragci.core.errors import InputError


def require_terminal(command: str, instead: str = "") -> None:
    if not sys.stdin.isatty():
        raise InputError(f"`ragci {command}` needs a terminal. {instead}".strip())


def read_key(allowed: Collection[str]) -> str:
    """Wait for one of these lower-case characters. Ctrl-D, or a closed terminal, gives `q`."""
    bindings = KeyBindings()

    @bindings.add("<any>")
    def pressed(event: KeyPressEvent) -> None:
        if len(key := event.data.lower()) == 1 and key in allowed:
            event.app.exit(result=key)

    bindings.add("c-c")(lambda event: event.app.exit(exception=KeyboardInterrupt))
    bindings.add("c-d")(lambda event: event.app.exit(result="q"))
    # Pasted text must not act as a run of decisions.
    bindings.add("<bracketed-paste>")(lambda event: None)
    try:
        return Application[str](key_bindings=bindings, output=DummyOutput()).run()
    except EOFError:
        return "q"


def edit_line(label: str, text: str = "") -> str:
    """The text as it stands at Enter. Ctrl-C leaves it as it was."""
    try:
        return PromptSession[str](output=create_output(sys.stderr)).prompt(label, default=text)
    except (EOFError, KeyboardInterrupt):
        return text
