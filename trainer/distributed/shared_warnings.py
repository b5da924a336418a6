"""Showing each warning once, whichever of the ranks give it."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from paracap.data_shards.common.files import fingerprint
from paracap.trainer.distributed.process_group import ProcessGroup, node_name

_STORE_TIMEOUT = timedelta(seconds=5)
_BELOW_EVERY_HANDLER = logging.NOTSET - 1


@contextmanager
def warning_once(group: ProcessGroup) -> Iterator[None]:
    """Let the first rank that gives a warning show it, and drop it on the others.

    Most warnings come from every rank. But one node's full cache or slow server concerns only its
    own ranks, so a rank above 0 may speak too, and adds its name. Libraries have handlers of their
    own, which is why this works on the records.
    """
    if group.size == 1:
        yield
        return
    store, make_record = group.store.clone(), logging.getLogRecordFactory()
    store.set_timeout(_STORE_TIMEOUT)
    host = node_name()
    repeats: Counter[str] = Counter()

    def is_first(message: str) -> bool:
        key = fingerprint(message)
        repeats[key] += 1
        try:
            return store.add(f"warning/{key}/{repeats[key]}", 1) == 1
        except RuntimeError:  # The store has gone with rank 0.
            return True

    def make_shared_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if record.levelno == logging.WARNING:
            if not is_first(str(record.msg) + repr(record.args)):
                record.levelno = _BELOW_EVERY_HANDLER
            elif not group.is_main:
                record.msg = f"{record.msg} (reported by rank {group.rank} on {host})"
        return record

    logging.setLogRecordFactory(make_shared_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)
