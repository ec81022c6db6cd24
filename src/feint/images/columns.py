"""What people call the columns of an image set."""

import re
from collections.abc import Collection

IMAGE = ("image", "img", "pixelvalues", "picture", "jpg", "png")
FILE = (
    *("file", "filename", "filepath", "path", "imagepath", "imagefile", "imagename", "imgpath", "imgname"),
    *("imagefilename", "imgfile", "relativepath", "image", "img", "imageurl", "imageuri", "fname", "imageid", "imgid"),
    *("idcode", "id", "name", "picture", "photo", "url"),
)
LABEL = (
    *("label", "labels", "truelabel", "finelabel", "labelid", "classid", "classindex", "class"),
    *("classname", "labelname", "category", "y", "choice", "classlabel", "groundtruth"),
)
TARGET = ("target", "targets", "targetclass", "targetlabel")


def plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())


def find_column(columns: Collection[str], usual_names: tuple[str, ...]) -> str | None:
    """The column with the earliest of the usual names, whatever its case and punctuation."""
    written = {plain(column): column for column in columns if isinstance(column, str)}
    return next((written[name] for name in usual_names if name in written), None)


def find_class_columns(columns: Collection[str]) -> tuple[str | None, str | None]:
    """The label and target columns."""
    return find_column(columns, LABEL), find_column(columns, TARGET)
