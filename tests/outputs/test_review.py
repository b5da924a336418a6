"""The circle of drafting, checking, correcting and training again, in a real browser."""

import csv
import shutil

import pytest

import paracap as library
from paracap.trainer.recipes import load_recipe
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.browser import browser_page, needs_browser
from tests.outputs.test_files import CAPTIONS, read_back, write, write_photos

pytestmark = [pytest.mark.slow, needs_browser]
SMALL = ["model={width: 32, heads: 2, feed_forward: 32, encoder_layers: 1, decoder_layers: 1}"]
SMALL += ["stages=[{name: c, tasks: {caption: {}}, epochs: 40, optimizer: {learning_rate: 1e-2}}]"]
SMALL += ["stages.c.validation.every_steps=40"]


def save(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return path


def test_text_stays_text_and_the_least_confident_come_first(tmp_path):
    photos = write_photos(tmp_path / "photos")
    write(out := photos / "re#view.html", photos)
    assert write(out, photos) == {"resumed": len(CAPTIONS)}  # Its own pictures are not taken.
    with browser_page() as page:
        page.goto(out.as_uri())
        shown = page.eval_on_selector_all("textarea", "all => all.map(one => one.value)")
        assert shown == list(CAPTIONS.values())[::-1] and page.title() == "Review: photos"
        page.wait_for_selector("img")
        assert page.locator("img").count() == len(CAPTIONS)
        assert (
            page.locator("img").first.evaluate("one => one.decode().then(() => one.naturalWidth)")
            == 15
        )
        for _ in CAPTIONS:
            page.keyboard.press("Enter")
        saved = save(page, tmp_path / "corrected.csv")
    assert read_back(saved, photos) == {name: [text] for name, text in CAPTIONS.items()}
    assert "\"'=HYPERLINK" in saved.read_text()


def test_corrections_from_the_page_teach_a_new_name(colours, group, tmp_path, paracap, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(load_recipe("flickr8k", SMALL), Inputs(colours / "data"), tmp_path / "mine", None, group)
    photos = shutil.copytree(
        colours / "photos", tmp_path / "photos", ignore=lambda *_: ["captions.csv"]
    )
    assert (
        paracap("caption", "mine", photos, "--out", "review.html", "--json").json["captioned"] == 48
    )

    with browser_page() as page:
        page.goto((tmp_path / "review.html").as_uri())
        press, field = page.keyboard.press, page.locator("textarea:focus")
        draft = field.input_value()
        press("Alt+Enter")
        assert field.input_value() == page.locator("ol button").nth(1).inner_text() != draft
        press("Escape")
        assert field.input_value() == draft
        for number in range(47):  # The last stays unchecked.
            if "red" in page.locator("article:focus-within .file").inner_text():
                field.fill("Zoë's wall, in red!")
            press("Enter")
            if number == 30:
                counts = page.locator("#counts").inner_text()
                page.reload()
                assert page.locator("#counts").inner_text() == counts
        assert page.locator("#place").inner_text() == "26–48 of 48"
        saved = save(page, tmp_path / "corrected.csv")
    assert len(list(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))) == 47

    faster = {
        "stages.caption.optimizer.learning_rate": 1e-2,
        "stages.caption.validation.every_steps": 50,
    }
    report = library.train(from_="mine", data=saved, images=photos, out="better", set=faster)
    assert report["run"] == "better"
    red, blue = (photos / f"test-{colour}-0.png" for colour in ("red", "blue"))
    captions = library.Captioner.load("better").caption([red, blue])
    assert captions == ["Zoë's wall, in red!", "here is a blue thing"]
