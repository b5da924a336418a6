import io
import struct
import warnings
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from paracap.data_shards.format.pictures import (
    MOST_BYTES,
    BadPictureError,
    PictureFolder,
    decode_picture,
    open_picture,
    picture_size,
    to_rgb,
)
from paracap.data_shards.format.records import Location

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
        (Image.fromarray(np.full((4, 6), 100 << 8, ">u2")), "TIFF", 100),
        (Image.new("F", (6, 4), 100 / 255), "TIFF", 100),
        (Image.new("LA", (6, 4), (0, 155)), "PNG", 100),
        (GREY.convert("CMYK"), "TIFF", 100),
    ],
)
def test_any_mode_opens_as_it_looks(tmp_path, picture, kind, value):
    picture.save(tmp_path / "photo.jpg", kind)
    pixels = np.asarray(open_picture(tmp_path / "photo.jpg"))
    np.testing.assert_allclose(pixels, np.full((4, 6, 3), value), atol=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_turned_camera_is_set_upright_once(tmp_path, kind):
    exif, lying = Image.Exif(), Image.new("RGB", (32, 16))
    exif[0x0112] = 6
    lying.paste("white", (0, 0, 16, 16))
    lying.save(tmp_path / "photo.jpg", kind, exif=exif.tobytes())
    picture = to_rgb(open_picture(tmp_path / "photo.jpg"))
    assert picture.size == picture_size(Location(tmp_path / "photo.jpg")) == (16, 32)
    np.testing.assert_allclose(np.asarray(picture)[[2, -2], 8, 0], [255, 0], atol=9)


def test_damaged_exif_costs_no_picture(tmp_path):
    GREY.save(tmp_path / "photo.png", exif=b"Exif\0\0junk that is no TIFF")
    assert open_picture(tmp_path / "photo.png").size == (6, 4)


def png_of_size(side):
    GREY.save(buffer := io.BytesIO(), "PNG")
    content = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (png_of_size(12_500), "more than 150,000,000 pixels"),
        (png_of_size(100_000), "more than 150,000,000 pixels"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "not a picture"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
    ],
    ids=["large", "huge", "postscript", "heic"],
)
def test_some_files_are_refused_without_decoding(tmp_path, content, reason):
    (tmp_path / "photo.jpg").write_bytes(content)
    with pytest.raises(BadPictureError, match=reason):
        open_picture(tmp_path / "photo.jpg")


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "photo.jpg").open("wb") as stream:
        stream.truncate(MOST_BYTES + 1)
    with pytest.raises(BadPictureError, match="500,000,000 bytes"):
        open_picture(tmp_path / "photo.jpg")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF"])
def test_a_picture_cut_anywhere_is_whole_or_refused(kind):
    noise = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), kind)
    content = buffer.getvalue()
    whole = decode_picture(content, "x")
    for end in range(0, len(content), 23):
        with suppress(BadPictureError), warnings.catch_warnings(action="ignore"):
            assert decode_picture(content[:end], "x") == whole


def test_pictures_are_found_at_any_depth_but_never_guessed(tmp_path):
    for name in ["deep/er/a.JPG", "__MACOSX/a.jpg", "cats/1.jpg", "birds/1.jpg", "../outside.jpg"]:
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).touch()
    folder = PictureFolder(tmp_path / "all")
    assert folder.find("a.jpg") == tmp_path / "all/deep/er/a.JPG"
    assert folder.find("Cats/1.JPG") == tmp_path / "all/cats/1.jpg"
    assert folder.find("cats\\1.jpg") == tmp_path / "all/cats/1.jpg"
    assert folder.find("cats/1") == tmp_path / "all/cats/1.jpg"
    for name, reason in [
        ("1", "both"),
        ("a.png", "missing"),
        ("1.jpg", "both"),
        ("dogs/1.jpg", "missing"),
        ("../outside.jpg", "missing"),
    ]:
        with pytest.raises(BadPictureError, match=reason):
            folder.find(name)
