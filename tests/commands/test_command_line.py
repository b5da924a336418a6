"""What all commands share: their parser, and their messages."""

import pytest

from paracap.data_shards.common.errors import hide_url_secrets
from paracap.trainer.commands import build_parser
from tests.release.released import released

PATH_FLAGS = {
    "shards": "--images --out --extractor --weights",
    "inspect": "--html --images",
    "train": "--recipe --from --out --deepspeed_config",
    "doctor": "--data --out --deepspeed-config",
    "caption": "--extractor --weights",
    "evaluate": "--data --out --html --images --beside",
    "compare": "--data",
    "study": "--out --scores --entities --deepspeed_config",
    "explain": "--out --extractor --weights",
    "pointing": "--data --entities --histogram",
    "curves": "--out",
    "drill": "--out --deepspeed_config",
}


def parse(*words):
    return build_parser().parse_args(words)


@pytest.mark.parametrize("command", PATH_FLAGS)
def test_a_second_path_is_refused(command, capsys):
    usage = released("interface.json")["commands"][command]
    for flag in PATH_FLAGS[command].split():
        required = [word for other in usage["required"] if other != flag for word in (other, "1")]
        start = [command, *usage["arguments"], *required, flag, "first"]
        assert parse(*start, f"{flag}=first") == parse(*start)
        with pytest.raises(SystemExit) as ending:
            parse(*start, flag, "second")
        assert ending.value.code == 2
        assert "give it once, not as both first and second" in capsys.readouterr().err


def test_lists_still_grow_and_a_later_number_still_wins():
    found = parse("train", "--text", "a", "--text", "b", "--ranks", "1", "--ranks", "2")
    assert ([path.name for path in found.text], found.ranks) == (["a", "b"], 2)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate run --data {url}/a --data {url}/b",
        "train --dat {url}?token=SECRET",
        "study wen-small --out out --data {url} --data {url}?token=SECRET",
        "evaluate {url}",
        "score {url}?token=SECRET references.json",
    ],
)
def test_a_refusal_shows_no_secret_of_a_url(line, paracap, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        said = paracap(*line.format(url="https://user:SECRET@127.0.0.1:9/data").split()).err
    except SystemExit:
        said = capsys.readouterr().err
    assert "127.0.0.1:9/data" in said
    assert "SECRET" not in said


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(see 'https://u:p@host/a?k=v').", "(see 'https://host/a')."),
        ("http://token@host and s3://key:a/b@c@bucket/x", "http://host and s3://bucket/x"),
        ("https://u:p?q@host", "https://..."),
        ("abfs://container@account/x", "abfs://container@account/x"),
        ("Did you mean runs:/7/model?", "Did you mean runs:/7/model?"),
    ],
)
def test_only_the_secrets_of_a_url_are_hidden(text, shown):
    assert hide_url_secrets(text) == shown
