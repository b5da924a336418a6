#!/usr/bin/env python3
"""Starts at once where `paracap` takes many seconds, and keeps its contract with the scripts.

It prints what it was given. With --slow it runs until a signal comes, unless the job was requeued.
With --fail, or with --fail-to-save after a signal, it fails.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

SHOWN = ["SLURM_PROCID", "SLURMD_NODENAME", "SLURM_GPUS_ON_NODE", "SLURM_RESTART_COUNT"]
SHOWN += ["MASTER_ADDR", "MASTER_PORT"]

words, signals = sys.argv[1:], {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
given = {name: os.environ[name] for name in SHOWN if name in os.environ}
print(json.dumps({"words": words, **given}), flush=True)
word = "failed" if "--fail" in words else "finished"
if "--slow" in words and "SLURM_RESTART_COUNT" not in given:
    signal.sigwait(signals)
    time.sleep(2)  # A save takes time, which the script must allow it.
    word = "failed" if "--fail-to-save" in words else "saved"
if given["SLURM_PROCID"] == "0" and word != "finished":
    print(f"The stand-in has {word}.", flush=True)
if given["SLURM_PROCID"] == "0" and (status := os.environ.get("PARACAP_STATUS_FILE")):
    Path(status).write_text(f"{word}\n")
sys.exit(word != "finished" and given["SLURM_PROCID"] == "0")
