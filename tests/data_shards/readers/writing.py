"""Caption files of every format, written with the standard library as their makers write them."""

import csv
import io
import json
import tarfile
import zipfile

from PIL import Image

from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import ReadOptions


def save(path, content):
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fill(folder, files):
    for name, content in files.items():
        save(folder / name, content)
    return folder


def read(folder, content, name="captions.txt", **flags):
    return read_captions([save(folder / name, content)], ReadOptions(**flags))


def picture(colour, kind="PNG", **tags):
    Image.new("RGB", (16, 16), colour).save(content := io.BytesIO(), kind, **tags)
    return content.getvalue()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, member)
    return content.getvalue()


def by_file(found):
    return {image.file: image.captions for image in found.images}


def splits_of(found):
    return {image.file: image.split for image in found.images}


def faults(found):
    return [f"{fault.place.rpartition(', ')[2]}: {fault.reason}" for fault in found.left_out]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def json_lines(entries):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)


def save_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def _rows(captions):
    return [(name, text) for name, texts in captions.items() for text in texts]


def _coco(captions):
    ids = {name: number for number, name in enumerate(captions)}
    document = {
        "images": [{"id": ids[name], "file_name": name} for name in captions],
        "annotations": [{"image_id": ids[name], "caption": text} for name, text in _rows(captions)],
    }
    return json.dumps(document, ensure_ascii=False, indent=1)


def _karpathy(captions):
    images = [
        {"filename": name, "sentences": [{"raw": text, "tokens": text.split()} for text in texts]}
        for name, texts in captions.items()
    ]
    return json.dumps({"images": images}, ensure_ascii=False)


def _numbered(captions):
    return [(name, n, text) for name, texts in captions.items() for n, text in enumerate(texts)]


# From {picture: captions} to a file's text.
TEXT_FORMATS = {
    "coco": _coco,
    "karpathy": _karpathy,
    "csv": lambda captions: table([("image", "caption"), *_rows(captions)]),
    "csv-all-quoted": lambda captions: table(
        [("Text", "Seen", "File_Name"), *((text, 1, name) for name, text in _rows(captions))],
        delimiter=";",
        quoting=csv.QUOTE_ALL,
    ),
    "tsv": lambda captions: table([("filepath", "title"), *_rows(captions)], delimiter="\t"),
    "json-lines": lambda captions: json_lines(
        {"file_name": name, "text": texts} for name, texts in captions.items()
    ),
    "flickr8k": lambda captions: "".join(
        f"{name}#{number}\t{text}\n" for name, number, text in _numbered(captions)
    ),
    "flickr30k": lambda captions: (
        "image_name| comment_number| comment\n"
        + "".join(f"{name}| {number}| {text}\n" for name, number, text in _numbered(captions))
    ),
}
