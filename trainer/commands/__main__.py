"""The command line, for a process that starts its own interpreter again."""

import sys

from paracap.trainer.commands import main

if __name__ == "__main__":
    sys.exit(main())
