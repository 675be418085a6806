"""The `ragci` program."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NoReturn, TextIO, cast

from ragci import __version__

# Everything else is imported inside `try`: left to Python, a failure would exit 1, a regression.
_CRASH, _INTERRUPTED = 70, 130
_SECONDS_TO_SHUT_DOWN = 3


def main(arguments: Sequence[str], out: TextIO | None = None) -> int:
    """Only the result goes to `out`. Everything else that is printed goes to stderr."""
    out = out or sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            return _respond(arguments, out)
    except BaseException as error:
        return _fail(arguments, out, error)


def entry() -> NoReturn:
    try:
        code = _start(sys.argv[1:])
    except BaseException as error:
        with suppress(BaseException):
            os.write(2, f"ragci: can't run: {str(error) or type(error).__name__}\n".encode())
        os._exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else _CRASH)
    sys.exit(code)


def _start(arguments: Sequence[str]) -> int:
    if sys.stdout is None:
        raise OSError("stdout is closed. To discard the output, write >/dev/null.")
    for name in ("stdin", "stderr"):
        if getattr(sys, name) is None:
            # Takes the lowest free descriptor, which a stored file would otherwise get.
            null = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(null, True)
            setattr(sys, name, os.fdopen(null, "r" if name == "stdin" else "w", encoding="utf-8"))
    # At the level of descriptors, so that C libraries and child processes can't reach stdout.
    out = io.TextIOWrapper(os.fdopen(os.dup(1), "wb"), sys.stdout.encoding, "backslashreplace")
    os.dup2(2, 1)
    # At Python's default of 700, a seventh of a sweep goes to looking for cycles.
    gc.set_threshold(100_000)

    def work() -> int:
        code = main(arguments, out)
        with suppress(OSError):
            out.close()
        # Spares Python's last search for cycles, at exit.
        gc.freeze()
        return code

    if sys.platform == "linux":
        from ragci.cli.supervisor import supervise

        return supervise(work, lambda error: _fail(arguments, out, error))
    import threading

    code = work()
    # Python waits for other threads at exit, and an adapter may have left one hanging.
    last_resort = threading.Timer(_SECONDS_TO_SHUT_DOWN, os._exit, [code])
    last_resort.daemon = True
    last_resort.start()
    return code


def _respond(arguments: Sequence[str], out: TextIO) -> int:
    from ragci.cli.arguments import help_text, parse

    request = parse(arguments).check()
    if request.switches & {"--help", "--version"}:
        text = help_text(request.words) if "--help" in request.switches else f"ragci {__version__}"
        with suppress(BrokenPipeError):
            print(text, file=out, flush=True)
        return 0

    import json

    import msgspec
    import yaml

    from ragci.cli.dispatch import dispatch, exit_code
    from ragci.io.files import Root
    from ragci.report.console import MaskingStream, StderrConsole
    from ragci.report.terminal import print_view

    stream = cast(TextIO, MaskingStream(sys.stderr))
    with redirect_stdout(stream), redirect_stderr(stream):
        outcome, style = dispatch(request, StderrConsole(), Root())
    # `ragci gate | head` still exits with the verdict.
    with suppress(BrokenPipeError):
        if style == "json":
            # Written as ASCII, it reads the same in any console encoding.
            print(json.dumps(msgspec.json.decode(msgspec.json.encode(outcome.data))), file=out)
        elif style == "yaml":
            yaml.safe_dump(outcome.data, out, allow_unicode=True, sort_keys=False)
        else:
            print_view(outcome.view, out)
        out.flush()
    return exit_code(outcome)


def _fail(arguments: Sequence[str], out: TextIO, error: BaseException) -> int:
    import json

    from ragci.errors import failure
    from ragci.io.secrets import redact
    from ragci.text.wording import printable

    code, message = failure(error)
    message = redact(message)
    with suppress(OSError):
        print(f"ragci: {printable(message)}", file=sys.stderr, flush=True)

    def tell_in_json() -> None:
        with suppress(OSError):
            print(json.dumps({"error": message, "exit_code": code}), file=out, flush=True)

    # Before the reports, whose imports may end a process that is short of memory.
    is_told = [a for a in arguments if a.startswith("format=")][-1:] == ["format=json"]
    if is_told:
        tell_in_json()
    with suppress(BaseException), redirect_stdout(sys.stderr):
        from ragci.cli.arguments import parse
        from ragci.cli.dispatch import report_failure
        from ragci.io.files import Root

        if report_failure(parse(arguments), error, Root()) == "json" and not is_told:
            tell_in_json()
    return code
