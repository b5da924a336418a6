"""A page on which people accept or correct captions. It needs no server."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image

from paracap.data_shards.common.files import fingerprint, write_bytes
from paracap.data_shards.common.spreadsheets import NOT_PLAIN_TEXT
from paracap.data_shards.format.pictures import open_picture
from paracap.data_shards.inspection.html import load_template, thumbnail_bytes
from paracap.trainer.outputs.base import Output, captioned
from paracap.trainer.outputs.journal import Journal, Photo

THUMBNAIL_SIDE = 512


class ReviewPage(Output):
    @property
    def _thumbnails(self) -> Path:
        """Among the photos the folder is hidden, or its pictures would be captioned next time."""
        is_among_photos = Path(os.path.abspath(self.path)).is_relative_to(self.root)
        return self.path.with_name(f"{'.' * is_among_photos}{self.path.stem}_pictures")

    def _thumbnail(self, photo: Photo) -> Path:
        return self._thumbnails / f"paracap-{photo.key}.jpg"

    def see(self, photo: Photo, picture: Image.Image) -> None:
        write_bytes(self._thumbnail(photo), thumbnail_bytes(picture.copy(), THUMBNAIL_SIDE))

    def finish(self, journal: Journal) -> None:
        super().finish(journal)
        with suppress(FileNotFoundError), os.scandir(self._thumbnails) as entries:
            for path in (Path(one) for one in entries if one.name.startswith("paracap-")):
                if not journal.has(path.stem.removeprefix("paracap-")):
                    path.unlink()

    def _rows(self, journal: Journal) -> Iterator[dict[str, Any]]:
        for photo, found in captioned(journal):
            if not (thumbnail := self._thumbnail(photo)).exists():
                self.see(photo, open_picture(photo.path))
            yield {
                "id": fingerprint(str(photo.path)),
                "file": self.name_of(photo),
                "picture": quote(os.fsencode(thumbnail.relative_to(self.path.parent))),
                "confidence": found[0].confidence,
                "candidates": list(dict.fromkeys(one.text for one in found)),
            }

    def pieces(self, journal: Journal) -> Iterator[str]:
        return load_template(Path(__file__).with_suffix(".html")).generate(
            title=self.root.name,
            rows=self._rows(journal),
            # The browser keeps edits under this name, so they outlast a new draft of the page.
            store=fingerprint(os.path.abspath(self.path)),
            not_plain_text=NOT_PLAIN_TEXT,
            nonce=secrets.token_hex(16),
        )
