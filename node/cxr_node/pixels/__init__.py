"""From a file's pixels, however encoded, to the one picture that a radiologist would see."""

from cxr_node.pixels.orientation import Orientation
from cxr_node.pixels.picture import Picture, SourceImage
from cxr_node.pixels.sources import image_of, open_image

__all__ = ["Orientation", "Picture", "SourceImage", "image_of", "open_image"]
