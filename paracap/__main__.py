"""The `paracap` command, for launchers that take a module: `deepspeed --module paracap train`."""

import sys

from paracap.trainer.commands import main

if __name__ == "__main__":
    sys.exit(main())
