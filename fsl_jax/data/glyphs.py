"""The quickstart's data, which needs no download.

`glyphs` is generated: characters from the fonts that matplotlib ships, randomly distorted.
`digits` is real: scikit-learn's copy of the handwritten digits of Alpaydin and Kaynak (1998).
"""

import functools
import unicodedata
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from fsl_jax.data import splits
from fsl_jax.data.image_set import Picture, Source

_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSerif", "DejaVuSerif-Bold"),
    *("STIXGeneral", "STIXGeneralBol"),
)
_DRAWINGS = 21
_SIDE = 32
_LOOK_ALIKE = 0.88  # The correlation above which two characters count as the same shape.


def read_glyphs(split: str) -> Source:
    characters = {f"U+{ord(character):04X} {character}": character for character in _characters()}
    names = sorted(splits.seeded_split(characters, (0.7, 0.12, 0.18), seed=0)[split])

    def pictures() -> Iterator[Picture]:
        for name in names:
            random = np.random.RandomState(ord(characters[name]))  # Its stream is frozen.
            for drawing in range(_DRAWINGS):
                clean = _render(characters[name], _FONTS[drawing % len(_FONTS)])
                yield Picture(name, _distort(clean, random))

    drawings = [f"{drawing:02d}" for drawing in range(_DRAWINGS)]
    stamp = metadata.version("matplotlib"), Path(__file__).read_bytes()
    return Source(dict.fromkeys(names, drawings), stamp, pictures)


def read_digits(split: str) -> Source:
    """All ten digits are test classes."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    labels = range(10) if split == "test" else ()
    rows = {str(label): np.flatnonzero(digits.target == label) for label in labels}

    def pictures() -> Iterator[Picture]:
        for row in np.concatenate(list(rows.values())):
            pixels = np.pad(digits.images[row] * (255 / 16), 1).round().astype(np.uint8)
            yield Picture(f"digit {row}", Image.fromarray(pixels))

    return Source({label: [f"{row:04d}" for row in rows[label]] for label in rows}, (), pictures)


@functools.cache
def _characters() -> list[str]:
    """Letters and symbols that every font has, less accented ones and look-alikes."""
    from matplotlib.ft2font import FT2Font

    shared = set.intersection(*(set(FT2Font(_font(name).path).get_charmap()) for name in _FONTS))
    candidates = [
        character
        for character in map(chr, sorted(shared))
        if unicodedata.category(character) in {"Lu", "Ll", "Lo", "Sm", "So", "Sc"}
        and not unicodedata.decomposition(character)
    ]
    # Digits come first so that their look-alikes go, and `digits` stays unseen.
    candidates = [*"0123456789", *candidates]
    shapes = np.array([_render(character, _FONTS[0]).resize((12, 12)) for character in candidates])
    alike = np.corrcoef(shapes.reshape(len(shapes), -1)) > _LOOK_ALIKE
    is_repeat = np.tril(alike, -1).sum(1) > 0
    return [
        character
        for character, repeat in zip(candidates, is_repeat, strict=True)
        if not repeat and not character.isdigit()
    ]


@functools.cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/{name}.ttf", 48)


def _render(character: str, font: str) -> Image.Image:
    """The character, white on black, scaled to fill a square but for a margin."""
    canvas = Image.new("L", (128, 128))
    ImageDraw.Draw(canvas).text((64, 64), character, 255, _font(font), anchor="mm")
    ink = canvas.crop(canvas.getbbox())
    square = ImageOps.pad(ink, (max(ink.size),) * 2).resize((_SIDE - 8,) * 2)
    return ImageOps.expand(square, 4)


def _distort(image: Image.Image, random: np.random.RandomState) -> Image.Image:
    """Moves the corners, then blurs and thickens the strokes."""
    corners = np.array([0, 0, 0, 1, 1, 1, 1, 0]) * _SIDE + random.normal(0, 0.08 * _SIDE, 8)
    image = image.transform(
        image.size, Image.Transform.QUAD, tuple(corners), Image.Resampling.BILINEAR
    )
    coarse = image.resize((random.randint(10, 25),) * 2, Image.Resampling.BOX)
    gain = random.uniform(1, 2)
    return Image.fromarray(np.minimum(np.asarray(coarse) * gain, 255).astype(np.uint8))
