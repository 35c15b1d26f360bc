"""Command registration, error reporting and exit codes."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from cyclopts import App, Parameter

from growvec.cli import demo, queries, reports, training
from growvec.cli.options import reject_urls
from growvec.cli.output import print_diagnostic
from growvec.errors import GrowvecError, UnknownWordError

_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141

app = App(
    name="growvec",
    help="Word vectors that keep learning.",
    default_parameter=Parameter(negative_iterable=(), negative_none=(), validator=reject_urls),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train_model,
    "update": training.update_model,
    "remove": training.remove_words,
    "similar": queries.list_similar_words,
    "analogy": queries.solve_analogy,
    "info": queries.describe_model,
    "evaluate": reports.evaluate_models,
    "diff": reports.compare_models,
    "import": training.import_vectors,
    "export": queries.export_vectors,
    "demo": demo.run_demo,
}
for index, (name, command) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, sort_key=index)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    try:
        app(arguments)
        sys.stdout.flush()
    except (GrowvecError, UnknownWordError) as error:
        return _report_error(error, str(error))
    except MemoryError as error:
        return _report_error(error, f"out of memory: {error}")
    except KeyboardInterrupt as error:
        return _report_error(error, "interrupted", _EXIT_INTERRUPTED)
    except BrokenPipeError:  # As after `| head`. Python would report it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except (OSError, ImportError) as error:
        return _report_error(error, str(error))
    return 0


def _report_error(error: BaseException, message: str, exit_code: int = 1) -> int:
    for line in (message, *getattr(error, "__notes__", ())):
        print_diagnostic(line)
    return exit_code


def run() -> NoReturn:
    """The console entry point."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The console may be unable to encode a word.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("growvec.compiling").setLevel(logging.INFO)
    logging.basicConfig(format="%(message)s")
    if (exit_code := main()) == _EXIT_INTERRUPTED:
        os._exit(exit_code)  # Python would join the threads, which may be compiling.
    gc.freeze()  # Collecting Numba's objects at exit would take 0.2 seconds.
    sys.exit(exit_code)
