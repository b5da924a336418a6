"""Supplies for other processes, in a module that they can import quickly."""

import os
import signal


class Telling:
    def __init__(self, folder):
        self.folder = folder

    def start(self):
        (self.folder / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])


class Dying:
    def start(self):
        os.kill(os.getpid(), signal.SIGKILL)
