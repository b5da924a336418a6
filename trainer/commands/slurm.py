"""Write the SLURM job scripts into a folder. A file that is there already is kept."""

import argparse
import logging
import shlex
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import replacing
from paracap.trainer.commands.common import Report
from paracap.trainer.resources import resource_folder

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder that all nodes can read")


def run(arguments: argparse.Namespace) -> Report:
    folder: Path = arguments.folder
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder.")
    names: dict[str, list[str]] = {"written": [], "unchanged": [], "kept": []}
    for template in sorted(resource_folder("slurm").glob("*.sh")):
        path, content = folder / template.name, template.read_bytes()
        if not path.exists() and not path.is_symlink():
            with replacing(path) as temporary:
                temporary.write_bytes(content)
                if content.startswith(b"#!"):  # Whoever may read it may run it.
                    mode = temporary.stat().st_mode
                    temporary.chmod(mode | (mode & 0o444) >> 2)
            names["written"].append(path.name)
        elif path.is_file() and path.read_bytes() == content:
            names["unchanged"].append(path.name)
        else:
            log.warning(f"{path} differs from {template}, and is kept. Delete it to get that one.")
            names["kept"].append(path.name)
    site, doctor = (shlex.quote(str(folder / name)) for name in ("site.sh", "doctor.sh"))
    text = (
        f"Wrote {len(names['written'])} file(s) into {folder}. Put your cluster's settings into "
        f"{site}, then:\n  source {site}\n  sbatch {doctor}"
    )
    return Report(names, text)
