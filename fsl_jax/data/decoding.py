"""Turns an image file into pixels of a fixed size."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fsl_jax.data.image_set import Picture
from fsl_jax.errors import UserError

# Pillow would hand some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")

# Pillow warns from 89 megapixels, which phones reach, and refuses from 179, which is our limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Decoding(NamedTuple):
    """Square images of `size` pixels with 1 or 3 `channels`, inverted if `invert`.

    Attributes:
        zoom: If not 0, CD-FSL's way: squash bilinearly to so many times `size`, and crop the
            centre. Otherwise the whole frame is squashed with a Lanczos filter.
        first_size: If not 0, first squash to this side with a bicubic filter.
        library: With `zoom`, do as `timm` or `transformers` does: bring the shorter side to so
            many times `size`, bicubically. They round the crop's place differently.
    """

    size: int
    channels: int
    invert: bool = False
    zoom: float = 0.0
    first_size: int = 0
    library: str = ""

    def __call__(self, picture: Picture) -> np.ndarray:
        """uint8 [size, size, channels], upright."""
        try:
            image = _to_8_bits(_open(picture.content)).convert("L" if self.channels == 1 else "RGB")
            image = self._resized(image)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise UserError(
                f"Cannot decode {picture.where} ({reason}). Replace it with a sound JPEG or PNG, "
                "or remove it."
            ) from None
        pixels = np.asarray(image).reshape(self.size, self.size, self.channels)
        return 255 - pixels if self.invert else pixels

    def _resized(self, image: Image.Image) -> Image.Image:
        if self.first_size:
            image = image.resize((self.first_size,) * 2, Image.Resampling.BICUBIC)
        if not self.zoom:
            return image.resize((self.size,) * 2, Image.Resampling.LANCZOS)
        sides, resampling = [int(self.zoom * self.size)] * 2, Image.Resampling.BILINEAR
        if self.library:
            shorter, resampling = int(self.zoom * self.size + 1e-6), Image.Resampling.BICUBIC
            sides = [shorter * side // min(image.size) for side in image.size]
        rounded = math.floor if self.library == "transformers" else round
        left, top = (rounded((side - self.size) / 2) for side in sides)
        box = left, top, left + self.size, top + self.size
        return image.resize((sides[0], sides[1]), resampling).crop(box)


def _open(content: object) -> Image.Image:
    if isinstance(content, Image.Image):
        return content
    with Image.open(content, formats=_FORMATS) as image:  # type: ignore[arg-type]
        return ImageOps.exif_transpose(image)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's `convert` would clip 16-bit grey to white, and show what lies under transparency."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in {"I", "F"}:
        raise ValueError("32-bit pixels have no fixed range")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
