"""Saves a run's originals, examples and uploads."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from feint.auditing.plan import Plan
from feint.images.pictures import to_pixels
from feint.images.pipeline import encode
from feint.runs import RunFolder, picture_name, write_pngs
from feint.runs.summary import Row
from feint.service import Judge
from feint.store import write_atomically
from feint.threat import WHITE, Pixels

_THUMBNAIL = (512, 512)


def save_examples(plan: Plan, folder: RunFolder, judge: Judge, rows: list[Row]) -> None:
    """Also sets what only the example at its own size can tell: its row's `distance` and `upload`."""

    def examples() -> Iterator[tuple[Path, Pixels]]:
        for image, row in enumerate(rows):
            name = picture_name(row["id"])
            upload = f"uploads/{name.removesuffix('.png')}.jpg"
            if not row["file"]:
                # An earlier result may have had an example that has since been refuted or discarded.
                for file in (f"adversarial/{name}", upload) if resumed else ():
                    (folder.path / file).unlink(missing_ok=True)
                continue
            example = plan.path.example(judge.example(image), image)
            if copies := plan.path.copies:
                original = to_pixels(copies.photos.decoded(image), None)
                row["distance"] = float(plan.threat.levels_between(original, example)) / WHITE
            if plan.jpeg_quality:
                write_atomically(folder.path / upload, encode(example, plan.jpeg_quality))
                row["upload"] = upload
            yield folder.path / row["file"], example

    resumed = folder.result.exists()
    write_pngs(examples())


def save_originals(plan: Plan, folder: RunFolder, rows: list[Row]) -> None:
    """A photograph without an example is only for the report to show, so a small picture of it is enough."""

    def original(image: int, row: Row) -> Pixels:
        if not (copies := plan.path.copies):
            return plan.images.pixels[image]  # type: ignore[no-any-return]
        photo = copies.photos.decoded(image)
        if not (row["file"] or row["white_box_file"]):
            (photo := photo.copy()).thumbnail(_THUMBNAIL, Image.Resampling.BILINEAR)
        return to_pixels(photo, None)

    write_pngs((folder.path / row["original"], original(image, row)) for image, row in enumerate(rows))
