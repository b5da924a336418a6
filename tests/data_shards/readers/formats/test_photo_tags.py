import struct

import pytest
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import ReadOptions
from tests.data_shards.readers.writing import by_file, fill, picture


def exif(text):
    tags = Image.Exif()
    tags[0x010E] = text.encode()
    return tags.tobytes()


def xmp(text):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:dc="http://purl.org/dc/elements/1.1/" '
        'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><dc:description><rdf:Alt>\n'
        f'<rdf:li xml:lang="de">Anders</rdf:li><rdf:li xml:lang="x-default">{text}</rdf:li>'
        "</rdf:Alt></dc:description></x:xmpmeta>"
    ).encode()


def iptc(text):
    record = b"\x1c\x02\x78" + struct.pack(">H", len(text.encode())) + text.encode()
    segment = b"Photoshop 3.0\0" + b"8BIM\x04\x04\0\0" + struct.pack(">I", len(record)) + record
    return b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment


def test_captions_are_read_from_every_field(tmp_path, caplog):
    text = "A café in Łódź"
    files = {
        "exif.jpg": picture("red", "JPEG", exif=exif(text)),
        "exif.png": picture("red", exif=exif(text)),
        "iptc.jpg": picture("red", "JPEG", extra=iptc(text)),
        "xmp.heic": picture("red", "HEIF", xmp=xmp(text)),
        "xmp.webp": picture("red", "WEBP", xmp=xmp(text)),
        "both.jpg": picture("red", "JPEG", xmp=xmp(text), exif=exif("An older text")),
        "beside.jpg": picture("red", "JPEG"),
    }
    bare = {
        "camera.jpg": picture("red", "JPEG", exif=exif("OLYMPUS DIGITAL CAMERA  ")),
        "cut.jpg": b"\xff",
    }
    fill(tmp_path, files | bare | {"beside.jpg.xmp": xmp(text)})
    assert by_file(read_captions([tmp_path])) == {n: [text] * (n in files) for n in files | bare}
    assert "1 photo(s) have different captions" in caplog.text
    found = read_captions([tmp_path], ReadOptions(caption_column=("exif",)))
    assert by_file(found)["both.jpg"] == ["An older text"]


def test_a_caption_file_comes_before_the_tags(tmp_path):
    fill(
        tmp_path,
        {"pets/a.jpg": picture("red", "JPEG", exif=exif("A tag")), "one.csv": "a.jpg,A dog"},
    )
    (image,) = read_captions([tmp_path]).images
    assert (image.captions, image.location.path) == (["A dog"], tmp_path / "pets/a.jpg")
    with pytest.raises(UserError, match="--format photo-tags"):
        read_captions([fill(tmp_path, {"two.csv": "a.jpg,A cat"})])
