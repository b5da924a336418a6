"""Finding the compiler that torch.compile will look for."""

import os
import shutil

from paracap.data_shards.common.errors import UserError


def require_compiler(device_type: str, option: str) -> None:
    """Check for a C++ compiler on a CPU, or on a GPU for the C compiler that Triton needs."""
    variable, usual = ("CXX", "g++") if device_type == "cpu" else ("CC", "gcc")
    if not shutil.which(name := os.environ.get(variable, usual)):
        raise UserError(
            f"{option} needs a compiler, and {name} was not found. Install it, name another in "
            f"{variable}, or leave the option out."
        )
