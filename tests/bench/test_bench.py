from dataclasses import replace
from functools import partial

from paracap.trainer.bench import footprint
from paracap.trainer.bench.rows.caption_files import FORMATS
from paracap.trainer.bench.rows.extraction import SIGLIP_BASE
from paracap.trainer.bench.runner import CASES, run_cases


def test_every_row_runs_at_a_tiny_size(group):
    def shrunk(case):
        if case.args[0] is SIGLIP_BASE:
            return partial(case.func, dict.fromkeys(SIGLIP_BASE, 2), 1)
        if len(case.args) == 1:
            return partial(case.func, 20)
        kind, shape, _ = case.args
        sizes = {"width": 16, "feed_forward": 16, "lstm_size": 8, "attention_size": 8}
        return partial(case.func, kind, replace(shape, vocabulary_size=50, **sizes), 2)

    rows = run_cases({name: shrunk(case) for name, case in CASES.items()}, 1, group)
    names = {"caption-step-base", "caption-step-small", "paraphrase-step", "beam-2", "beam-20"}
    assert names <= {row["name"] for row in rows}
    timed = [row for row in rows if "repeats" in row]
    assert all(row["ratio"] == row["baseline_seconds"] / row["seconds"] for row in timed)
    rows = {row["name"]: row for row in rows}
    assert rows.keys() - {row["name"] for row in timed} == {"step-memory", "cold-start"}
    assert rows["step-in-product"]["useful_gflop"] > 0
    assert {rows["read-captions"][kind]["captions"] for kind in FORMATS} == {100}
    assert rows["read-captions-growth"]["ten_times"]["images"] == 200
    assert rows["convert-tsv"]["ten_times"]["images"] == 200


def test_what_a_measuring_process_prints_stays_out_of_the_report(capfd):
    footprint.spawned(partial(print, "a library's greeting", flush=True))
    assert capfd.readouterr() == ("", "a library's greeting\n")
