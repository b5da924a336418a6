from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from paracap.trainer.bench import footprint, runner
from paracap.trainer.bench.random_models import LARGE, SMOLVLM_256M, TINY
from paracap.trainer.bench.rows.caption_files import FORMATS
from paracap.trainer.bench.rows.extraction import SIGLIP_BASE
from paracap.trainer.bench.runner import CASES, run_cases
from paracap.trainer.bench.workloads import made_up_spec


@pytest.mark.long
def test_every_row_runs_at_a_tiny_size(group):
    def shrunk(case):
        if case.args[0] is SIGLIP_BASE:
            return partial(case.func, dict.fromkeys(SIGLIP_BASE, 2), 1)
        if case.args[0] in (SMOLVLM_256M, LARGE):
            return partial(case.func, TINY, 2, **case.keywords)
        if "turns" in case.keywords:
            return partial(case.func, 2, **case.keywords | {"turns": 1})
        if len(case.args) == 1:
            return partial(case.func, 20)
        kind, spec, _ = case.args
        sizes = {"width": 16, "feed_forward": 16, "lstm_size": 8, "attention_size": 8}
        small = made_up_spec(50, spec.feature_size, **(spec.config.model_dump() | sizes))
        return partial(case.func, kind, small, 2, **case.keywords)

    # The two rows on a large model's memory differ in one recipe key, and each starts three ranks.
    cases = {name: shrunk(case) for name, case in CASES.items() if name != "pretrained-memory"}
    rows = run_cases(cases, 1, group)
    names = {"caption-step-base", "caption-step-small", "paraphrase-step", "beam-2", "beam-20"}
    assert names <= {row["name"] for row in rows}
    timed = [row for row in rows if "repeats" in row]
    rows = {row["name"]: row for row in rows}
    packed = {"read-parquet-growth", "read-zip-growth"}
    untimed = {"step-memory", "cold-start", "grow-shards", *packed}
    untimed |= {
        "pretrained-memory-lora",
        "pretrained-vision",
        "serving-memory",
        "caption-out-growth",
    }
    assert rows["caption-out-growth"]["ten_times"]["photos"] == 200
    assert rows["serving-memory"]["clients_answered"] == 8
    assert rows.keys() - {row["name"] for row in timed} == untimed
    assert [rows["grow-shards"][kind]["extracted"] for kind in ("mend", "add")] == [0, 1]
    assert {rows[name]["ten_times"]["images"] for name in packed} == {20}
    assert rows["step-in-product"]["useful_gflop"] > 0
    assert {rows["read-captions"][kind]["captions"] for kind in FORMATS} == {100}
    assert rows["read-captions-growth"]["ten_times"]["images"] == 200
    assert rows["convert-tsv"]["ten_times"]["images"] == 200


def test_a_side_that_is_four_times_as_fast_has_a_ratio_of_four(group, monkeypatch):
    spent = []
    monkeypatch.setattr(runner, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))

    def side(first, *seconds):
        turns = iter([first, *seconds])
        return lambda: spent.append(next(turns))

    def timed(*sides):
        return run_cases({"known": lambda _: nullcontext(sides)}, 3, group)[0]

    assert timed(side(20, 30, 10), side(100, 90, 200))["ratio"] == 5  # A long first turn counts.
    row = timed(side(20, 2, 2, 1), side(20, 6, 8, 9))
    assert (row["seconds"], row["baseline_seconds"], row["ratio"]) == (2, 8, 4)
    assert (row["lowest_ratio"], row["highest_ratio"]) == (3, 9)


@pytest.mark.slow
def test_what_a_measuring_process_prints_stays_out_of_the_report(capfd):
    footprint.spawned(partial(print, "a library's greeting", flush=True))
    assert capfd.readouterr() == ("", "a library's greeting\n")
