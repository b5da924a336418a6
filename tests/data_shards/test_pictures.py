import numpy as np
import pytest
from PIL import Image

from data_shards.pictures import BadPictureError, PictureFolder, open_picture

GREY = Image.new("RGB", (6, 4), (100, 100, 100))


@pytest.mark.parametrize(
    ("picture", "kind", "value"),
    [
        (GREY.convert("L"), "PNG", 100),
        (GREY.convert("CMYK"), "JPEG", 100),
        (GREY.quantize(), "GIF", 100),
        (GREY, "WEBP", 100),
        (Image.new("RGBA", (6, 4), (0, 0, 0, 0)), "PNG", 255),
        (Image.fromarray(np.full((4, 6), 100 << 8, np.uint16)), "PNG", 100),
    ],
)
def test_any_mode_opens_as_it_looks(tmp_path, picture, kind, value):
    picture.save(tmp_path / "photo.jpg", kind)
    pixels = np.asarray(open_picture(tmp_path / "photo.jpg"))
    np.testing.assert_allclose(pixels, np.full((4, 6, 3), value), atol=2)


def test_a_turned_camera_is_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    GREY.save(tmp_path / "photo.jpg", exif=exif)
    assert open_picture(tmp_path / "photo.jpg").size == (4, 6)


def test_pictures_are_found_at_any_depth_but_never_guessed(tmp_path):
    for name in ["deep/er/a.JPG", "__MACOSX/a.jpg", "cats/1.jpg", "birds/1.jpg", "../outside.jpg"]:
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).touch()
    folder = PictureFolder(tmp_path / "all")
    assert folder.find("a.jpg") == tmp_path / "all/deep/er/a.JPG"
    assert folder.find("cats\\1.jpg") == tmp_path / "all/cats/1.jpg"
    for name, reason in [
        ("1.jpg", "both"),
        ("dogs/1.jpg", "missing"),
        ("../outside.jpg", "missing"),
    ]:
        with pytest.raises(BadPictureError, match=reason):
            folder.find(name)
