"""Turns an image file into pixels of a fixed size."""

import math
import re
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fsl_jax.data.image_set import Picture
from fsl_jax.errors import UserError

# Pillow would hand some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_BITS, _ZERO_MEANS, _PLANES = 258, 262, 284  # TIFF's tags.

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
        draft: Let a large JPEG be decoded at a fraction of its size, which is much quicker.
    """

    size: int
    channels: int
    invert: bool = False
    zoom: float = 0.0
    first_size: int = 0
    library: str = ""
    draft: bool = False

    def __call__(self, picture: Picture) -> np.ndarray:
        """uint8 [size, size, channels], upright."""
        try:
            image = _open(picture.content, 2 * self.size if self.draft else 0)
            image = _opaque(image).convert("L" if self.channels == 1 else "RGB")
            image = self._resized(image)
        except Exception as error:  # Pillow's readers raise nearly anything for a damaged file.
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


def _open(content: Any, draft_size: int) -> Image.Image:
    """Upright, and with 8 bits a channel."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content[..., 0] if content.shape[2:] == (1,) else content)
    if isinstance(content, Image.Image):
        return content
    with Image.open(content, formats=_FORMATS) as image:
        _require_one_page(image)
        if draft_size:
            image.draft(None, (draft_size, draft_size))
        tags = getattr(image, "tag_v2", {})
        if tags.get(_PLANES) == 2 and image.mode.startswith("RGB") and 16 in tags[_BITS]:
            raise ValueError("16-bit colour in separate planes")
        is_deep_colour = re.search(r"'RGB[AX]?;16", str(image.tile[:1]))
        upright = ImageOps.exif_transpose(image)
    if is_deep_colour:
        pixels = np.array(upright)
        deep = 256 * pixels.astype(np.int32) + _low_bytes(content)
        pixels[..., :3] = _to_8_bits(deep[..., :3])
        if pixels.shape[2] == 4:
            pixels[..., 3] = _to_8_bits(deep[..., 3])
        return Image.fromarray(pixels)
    if upright.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if not upright.mode.startswith("I"):
        return upright
    grey = _to_8_bits(np.asarray(upright))
    return Image.fromarray(255 - grey if tags.get(_ZERO_MEANS) == 0 else grey)  # 0: white.


def _require_one_page(image: Any) -> None:
    """A TIFF's further pages may be previews, which are smaller."""
    if image.format == "TIFF" and image.n_frames > 1:
        size = image.size
        for page in range(1, image.n_frames):
            image.seek(page)
            if image.size == size:
                raise ValueError(f"it is a stack of {image.n_frames} pages")
        image.seek(0)


def _low_bytes(content: Any) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, the low one."""

    def swapped(mode: str) -> str:
        is_big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
        return mode[:-1] + ("L" if is_big else "B")

    with Image.open(content, formats=_FORMATS) as image:
        for number, tile in enumerate(image.tile):
            given: Any = tile.args
            changed = swapped(given) if isinstance(given, str) else (swapped(given[0]), *given[1:])
            image.tile[number] = tile._replace(args=changed)
        return np.asarray(ImageOps.exif_transpose(image))


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Cameras put 8, 12 or 16 bits in such files, and only the brightest pixel tells which."""
    if pixels.min() < 0 or pixels.max() >= 2**16:
        raise ValueError("32-bit pixels have no fixed range")
    depth = next(bits for bits in (8, 12, 16) if pixels.max() < 2**bits)
    return (pixels >> (depth - 8)).astype(np.uint8)


def _opaque(image: Image.Image) -> Image.Image:
    """Pillow's `convert` would show what lies under transparency."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
