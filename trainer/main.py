"""The entry for the `deepspeed` launcher. It takes the flags of `paracap train`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this folder first on the path, where its packages would shadow real ones.
    here = Path(__file__).resolve().parent
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != here]
    if not (here / "ds_configs").is_dir():  # A checkout, which need not be installed.
        sys.path.insert(0, str(here.parent))
    from paracap.trainer.commands import main

    sys.exit(main(["train", *sys.argv[1:]]))
