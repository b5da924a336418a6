"""Submitting jobs to the private cluster, and watching them."""

import contextlib
import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import ROOT

SCRIPTS = ROOT / "slurm"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")


def wait_until(condition, what, seconds=900):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.3)
    return result


@dataclass
class Job:
    number: str
    folder: Path

    def __getitem__(self, key):
        shown = subprocess.check_output(["scontrol", "show", "job", self.number], text=True)
        return re.search(rf"\b{key}=(\S*)", shown)[1]

    @property
    def log(self):
        path = self.folder / f"paracap-{self.number}.out"
        return path.read_text() if path.exists() else ""

    @property
    def tasks(self):
        """What each stand-in printed, by rank."""
        printed = map(json.loads, re.findall(r'\{"words".*?\}', self.log))
        return sorted(printed, key=lambda task: task["SLURM_PROCID"])

    def ranks(self):
        found = {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("SLURM_JOB_ID") == self.number
                if is_ours and "".join(process.cmdline()[1:2]).endswith("bin/paracap"):
                    found[int(process.environ()["SLURM_PROCID"])] = process
        return found

    def reaches(self, condition):
        """Wait, but not for a job that has ended."""
        wait_until(lambda: condition() or self["JobState"] in ENDED, f"job {self.number}")
        assert condition(), self.log

    def ends(self, state, restarts=0):
        self.reaches(lambda: self["JobState"] in ENDED)
        assert (self["JobState"], int(self["Restarts"])) == (state, restarts), self.log
        return self


@dataclass
class Cluster:
    folder: Path
    scripts: Path
    environment: dict

    def run(self, *words, check=True):
        done = subprocess.run(
            words, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def jobs_in(self, text):
        return [Job(number, self.folder) for number in re.findall(r"job (\d+)$", text, re.M)]

    def sbatch(self, script, *flags, options=""):
        done = self.run("sbatch", *options.split(), self.scripts / script, *flags)
        return self.jobs_in(done.stdout)[0]

    def after(self, job):
        """A job that must start only if `job` has finished its work."""
        waiting = [f"--dependency=afterok:{job.number}", "--kill-on-invalid-dep=yes"]
        return self.jobs_in(self.run("sbatch", *waiting, "--wrap=true").stdout)[0]

    def add_to_site(self, line):
        with (self.scripts / "site.sh").open("a") as site:
            print(line, file=site)
