"""DVC's command line, silent but for the stages' own output, with its errors left for the runner."""

import logging
import sys
from contextlib import redirect_stdout
from io import StringIO

from talisman.support.errors import leave_error
from talisman.support.memory import collect_garbage_seldom


class _Errors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        causes, error = [record.getMessage()], record.exc_info and record.exc_info[1]
        while error:
            causes, error = [*causes, str(error)], error.__cause__
        leave_error(
            f"DVC stopped: {': '.join(filter(None, causes))}. Finished work is kept; run again to continue."
        )


if __name__ == "__main__":
    collect_garbage_seldom()
    from dvc.cli import main  # which sets up the handlers that are replaced here

    for name in ("dvc", "dvc_objects", "dvc_data"):
        logging.getLogger(name).handlers = [_Errors(logging.ERROR)]
    # Stages inherit the real output. What `repro` itself would add is advice about DVC.
    with redirect_stdout(StringIO() if "repro" in sys.argv else sys.stdout):
        sys.exit(main())
