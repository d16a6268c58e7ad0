"""Whether logged frames are upright, in true colour, and in step with the logged states."""

from replay.pictures.check import check_images, check_images_without_model
from replay.pictures.outcomes import ImageCheck

__all__ = ["ImageCheck", "check_images", "check_images_without_model"]
