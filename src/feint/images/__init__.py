"""Reading image sets and their labels."""

from feint.images.imageset import Fit, ImageSet, Shape
from feint.images.masks import read_mask
from feint.images.pictures import read_picture
from feint.images.sources import read_images

__all__ = ["Fit", "ImageSet", "Shape", "read_images", "read_mask", "read_picture"]
