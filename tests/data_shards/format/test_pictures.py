import io
import struct
import warnings
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from paracap.data_shards.format import pictures
from paracap.data_shards.format.pictures import (
    MOST_BYTES,
    BadPictureError,
    PictureFolder,
    decode_picture,
    list_pictures,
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
        (GREY, "HEIF", 100),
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


RAMP = np.arange(256).reshape(16, 16)


def decoded(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return np.asarray(decode_picture(buffer.getvalue(), "x"))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *(((RAMP << shift).astype(np.uint16), "PNG") for shift in (0, 2, 4, 6, 8)),
        ((RAMP + 30_000).astype(np.uint16), "PNG"),
        (RAMP.astype(np.int32), "TIFF"),
        ((RAMP * 8 - 1024).astype(np.int32), "TIFF"),
        ((RAMP << 20).astype(np.int32), "TIFF"),
        *(((RAMP * scale).astype(np.float32), "TIFF") for scale in (1e-6, 1 / 255, 0.02, 1, 16)),
        (np.where(RAMP, RAMP / 255, np.nan).astype(np.float32), "TIFF"),
    ],
)
def test_deep_pictures_are_scaled_by_the_range_in_use(values, kind):
    np.testing.assert_allclose(decoded(Image.fromarray(values), kind)[..., 0], RAMP, atol=1)


def test_a_dark_picture_that_was_widened_to_16_bits_stays_dark():
    dark = Image.fromarray((RAMP // 8 * 257).astype(np.uint16))
    np.testing.assert_array_equal(decoded(dark, "PNG")[..., 0], RAMP // 8)


@pytest.mark.parametrize("shift", [4, 8])
def test_deep_colours_are_scaled_too(shift):
    colours = np.stack([RAMP, RAMP.T, RAMP // 2], -1)
    rows = b"".join(b"\0" + row.tobytes() for row in (colours << shift).astype(">u2"))
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", 16, 16, 16, 2),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    content = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    np.testing.assert_allclose(np.asarray(decode_picture(content, "x")), colours, atol=1)


def test_a_long_editing_history_costs_no_picture():
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "saved " * 400_000, zip=True)
    assert decoded(GREY, "PNG", pnginfo=history).shape == (4, 6, 3)


def test_a_jpeg_beyond_the_limit_is_decoded_smaller(monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 1000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    assert decoded(Image.new("RGB", (48, 32)), "JPEG").shape == (8, 12, 3)


def test_a_folders_other_files_are_named(tmp_path, caplog):
    names = ["a.jfif", "b.jp2", "c.ppm", "d.HEIC", "e.cr2"]
    for name in [*names, "a.txt", "clip.mov"]:
        (tmp_path / name).touch()
    assert [path.name for path in list_pictures(tmp_path)] == names
    assert "1 file(s)" in caplog.text
    assert "'clip.mov'" in caplog.text
    with pytest.raises(BadPictureError, match=r"cannot read \.cr2 files"):
        open_picture(tmp_path / "e.cr2")


@pytest.mark.parametrize(
    ("named", "file"),
    [
        ("42", "val/COCO_val2014_000000000042.jpg"),
        ("7", "7.png"),
        ("/data/upload/2/3fa91c07-my_dog_1.jpg", "pets/my dog (1).jpg"),
        ("/data/upload/2/0badcafe-cat.jpg", "upload/0badcafe-cat.jpg"),
        ("https://example.org/a%20cow.jpg?w=640", "a cow.jpg"),
    ],
)
def test_pictures_are_found_as_tools_name_them(tmp_path, named, file):
    for name in [file, "007.png", "cat.jpg", "7.cr2"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert PictureFolder(tmp_path).find(named) == tmp_path / file
