"""What `talisman run` has Prefect do, for tests that are not about Prefect: its server takes long to start."""

import sys

from talisman.kinds import open_workspace
from talisman.support.errors import TalismanError, leave_error
from talisman.workspace.layout import Observer

if __name__ == "__main__":
    try:
        open_workspace().run_rounds(Observer())
    except TalismanError as error:
        leave_error(str(error))
        sys.exit(1)
