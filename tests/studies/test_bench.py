from dataclasses import replace
from functools import partial

from trainer.studies.bench.caption_files import FORMATS
from trainer.studies.bench.extraction import SIGLIP_BASE, extraction
from trainer.studies.bench.rows import CASES, run_cases


def test_every_row_runs_at_a_tiny_size(world):
    def shrunk(case):
        if case.func is extraction:
            return partial(extraction, dict.fromkeys(SIGLIP_BASE, 2), 3)
        if len(case.args) == 1:
            return partial(case.func, 20)
        kind, shape, _ = case.args
        return partial(
            case.func, kind, replace(shape, vocabulary_size=50, width=16, feed_forward=16), 2
        )

    rows = run_cases({name: shrunk(case) for name, case in CASES.items()}, 1, world)
    names = {"caption-step-base", "caption-step-small", "paraphrase-step", "beam-2", "beam-20"}
    assert names <= {row["name"] for row in rows}
    assert all(row["ratio"] == row["baseline_seconds"] / row["seconds"] for row in rows)
    rows = {row["name"]: row for row in rows}
    assert {rows["read-captions"][kind]["captions"] for kind in FORMATS} == {100}
    assert rows["read-captions-growth"]["ten_times"]["images"] == 200
    assert rows["convert-tsv"]["ten_times"]["images"] == 200
