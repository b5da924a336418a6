"""Ends a training that has a dead or hung rank, and names that rank.

Every second each rank tells the rendezvous store whether its code has moved, and how many
collectives it has entered. One stuck rank soon holds all up, so a job hangs when none moves. The
culprit is a rank that has fallen silent, or else the one that the others are waiting for.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import torch.distributed as dist

from paracap.trainer.distributed.process_group import TIMEOUT, ProcessGroup, node_name
from paracap.trainer.distributed.signals import StopRequest, tell_status

SECONDS_A_TICK = 1.0
TICKS_OF_SILENCE = 4  # Enough once a collective has failed.
SECONDS_OF_SILENCE = 60.0  # Otherwise: under NCCL, the others just go on waiting.
RANKS_NAMED = 8
_ADVICE = "Run the same command again to resume from the last checkpoint."
_numbers = count()


@dataclass(frozen=True)
class Pulse:
    host: str
    tick: int = 0
    moves: int = 0
    collectives: int = 0
    place: str = ""


class Watchdog:
    def __init__(self, group: ProcessGroup) -> None:
        self.on_failure: list[Callable[[], object]] = [lambda: tell_status("failed")]
        self.on_verdict: list[Callable[[str], object]] = []  # On the rank that says it.
        # Set-up has long calls into C, in which a rank neither moves nor speaks.
        self._stillness = self._silence = TIMEOUT.total_seconds()
        self._group, self._main = group, threading.get_ident()
        self._store = dist.PrefixStore(f"watchdog{next(_numbers)}", group.store.clone())  # type: ignore[attr-defined]
        host = node_name()
        self._store.set(str(group.rank), json.dumps(asdict(Pulse(host))))
        self._pulses = dict(enumerate(group.gather(lambda: Pulse(host))))
        self._heard = dict.fromkeys(self._pulses, 0)  # The tick of each rank's last new pulse.
        self._tick, self._last_move, self._store_is_lost = 0, 0, False
        self._verdict: tuple[int, str] | None = None  # The rank that says it, and its words.
        self._in_doubt, self._done = group.is_main, threading.Event()
        # A call to the store may block for good, so another thread keeps the time.
        self._threads = [
            threading.Thread(target=f, daemon=True) for f in (self._exchange_pulses, self._judge)
        ]
        for thread in self._threads:
            thread.start()

    def expect_moves(self, seconds: float) -> None:
        self._last_move = self._tick
        self._stillness, self._silence = seconds, min(seconds, SECONDS_OF_SILENCE)

    @contextmanager
    def long_call(self) -> Iterator[None]:
        """Suspend the limit on stillness, since reading or writing a large file can outlast it."""
        limit, self._stillness = self._stillness, TIMEOUT.total_seconds()
        try:
            yield
        finally:
            self._last_move = self._tick
            self._stillness = limit

    def close(self) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join(2 * SECONDS_A_TICK)

    def name_the_dead(self) -> None:
        """Look for a dead rank after a collective has failed. If there is one, never return."""
        if not self._in_doubt:
            self._heard |= dict.fromkeys(self._heard.keys() - {0}, self._tick)
        self._in_doubt = True
        time.sleep((TICKS_OF_SILENCE + 2) * SECONDS_A_TICK)
        if not self._verdict and (silent := self._silent(TICKS_OF_SILENCE)):
            self._give_verdict(silent, f"{self._named(silent)} has died. See its log")
        if self._verdict:
            self._threads[1].join()

    def _exchange_pulses(self) -> None:
        rank, earlier, moves = self._group.rank, None, 0
        for tick in count(1):
            if self._done.wait(SECONDS_A_TICK):
                return
            position, place = self._look()
            moves, earlier = moves + (position != earlier), position
            pulse = Pulse(self._pulses[rank].host, tick, moves, position[0], place)
            # Only rank 0 reads all pulses, or the store's load would grow with their square.
            ranks = list(self._pulses) if self._in_doubt else [0]
            try:
                self._store.set(str(rank), json.dumps(asdict(pulse)))
                if self._verdict:
                    self._store.compare_set("verdict", "", json.dumps(self._verdict))
                elif self._store.check(["verdict"]):
                    self._verdict = json.loads(self._store.get("verdict"))
                found = self._store.multi_get(list(map(str, ranks)))
            except RuntimeError:  # It lives in rank 0.
                self._store_is_lost = True
                return
            for other, text in zip(ranks, found, strict=True):
                self._hear(other, Pulse(**json.loads(text)))

    def _hear(self, rank: int, pulse: Pulse) -> None:
        if pulse.tick != self._pulses[rank].tick:
            self._heard[rank] = self._tick
        if pulse.moves != self._pulses[rank].moves:
            self._last_move = self._tick
        self._pulses[rank] = pulse

    def _look(self) -> tuple[tuple[int, ...], str]:
        """Return a position that changes as the training thread moves, and its place in words."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._main])]
        groups = list(dist.distributed_c10d._world.pg_map)
        collectives = sum(one._get_sequence_number_for_group() for one in groups)  # type: ignore[attr-defined]
        top = frames[0]
        place = f"{top.f_code.co_name} ({Path(top.f_code.co_filename).name}, line {top.f_lineno})"
        return (collectives, *(frame.f_lasti for frame in frames)), place

    def _judge(self) -> None:
        # Ticks are counted, not read from a clock, so that a suspended job goes on unharmed.
        while not self._verdict:
            if self._done.wait(SECONDS_A_TICK):
                return
            self._tick += 1
            self._check_pulses()
        speaker, words = self._verdict
        if speaker == self._group.rank:
            print(f"paracap: {words}. {_ADVICE}", file=sys.stderr, flush=True)
            for listener in self.on_verdict:
                listener(f"error: {words}.")
        ending = time.monotonic() + 4 * SECONDS_A_TICK  # For all to hear it, and one to say it.
        for work in self.on_failure:
            with suppress(OSError):
                work()
        time.sleep(max(ending - time.monotonic(), 0))
        os._exit(1)  # Nothing else ends a thread that waits in a collective.

    def _check_pulses(self) -> None:
        if self._store_is_lost and self._tick - self._heard[0] >= TICKS_OF_SILENCE:
            self._give_verdict([0], f"{self._named([0])} has died. See its log")
        elif silent := self._silent(self._silence / SECONDS_A_TICK):
            self._give_verdict(
                silent, f"{self._named(silent)} has not answered for {self._silence:.0f} s"
            )
        elif (
            self._group.is_main and self._tick - self._last_move > self._stillness / SECONDS_A_TICK
        ):
            still = f"nothing has moved for {self._stillness:.0f} s (running.hang_minutes)"
            self._give_verdict([], f"{self._laggards()}, and {still}")

    def _give_verdict(self, silent: Sequence[int], words: str) -> None:
        self._verdict = self._verdict or (min(self._pulses.keys() - silent, default=0), words)

    def _silent(self, ticks: float) -> list[int]:
        """List the silent ranks among those that this one listens to."""
        ranks = self._heard if self._in_doubt else [0]
        silent = [rank for rank in ranks if self._tick - self._heard[rank] >= ticks]
        # A rank that cannot hear itself has lost the store.
        return [0] if self._group.rank in silent else silent

    def _named(self, ranks: Sequence[int]) -> str:
        names = [f"{rank} on {self._pulses[rank].host}" for rank in ranks[:RANKS_NAMED]]
        more = f" and {len(ranks) - RANKS_NAMED} more" if len(ranks) > RANKS_NAMED else ""
        return f"Rank {', rank '.join(names)}{more}"

    def _laggards(self) -> str:
        fewest = min(pulse.collectives for pulse in self._pulses.values())
        behind = [rank for rank, pulse in self._pulses.items() if pulse.collectives == fewest]
        if len(behind) == self._group.size > 1:
            return f"{self._named(behind)} all wait, so a network or a device has failed"
        return f"{self._named(behind)} hangs in {self._pulses[behind[0]].place}"


@contextmanager
def watching(group: ProcessGroup) -> Iterator[Watchdog]:
    watchdog = Watchdog(group)
    try:
        yield watchdog
    except RuntimeError:
        if group.size > 1:
            with StopRequest().catching([signal.SIGTERM]):  # The launcher sends it at once.
                watchdog.name_the_dead()
        raise
    finally:
        watchdog.close()
