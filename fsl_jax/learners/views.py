"""Random views of an episode's images, drawn once and then fixed.

CD-FSL's entries give X-rays views of their own. A learner is told no data set's name, so it gives
those to any support set that is wholly grey.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.augment import Augmentation
from fsl_jax.errors import require
from fsl_jax.learners.base import Support, Tree

_LETTERS: dict[str, dict[str, Any]] = {
    "S": {},
    "C": {"min_crop_area": 0.08},
    "R": {"rotate": 45.0},
    "J": {"jitter": 0.4},
    "F": {"flip": True},
}


class Views(NamedTuple):
    """The augmentation of each view, for colour images and for grey ones."""

    colour: tuple[Augmentation, ...]
    grey: tuple[Augmentation, ...]

    @classmethod
    def spelled(cls, colour: str, grey: str) -> "Views":
        """A word is a view: S is the whole image, C crops, R rotates, J jitters and F flips."""

        def view(word: str) -> Augmentation:
            return Augmentation(**{k: v for letter in word for k, v in _LETTERS[letter].items()})

        return cls(tuple(map(view, colour.split())), tuple(map(view, grey.split())))

    def first(self, count: int, option: str) -> "Views":
        most = len(self.colour)
        require(1 <= count <= most, f"learner.{option} must be 1 to {most}, not {count}.")
        return Views(self.colour[:count], self.grey[:count])

    def of_support(
        self, support: Support, key: Array, encode: Callable[[Array], Array] = lambda x: x
    ) -> Support:
        """A larger support set: each image's views in a row, encoded. Each has its own draw."""

        def view(augment: Augmentation, key: Array) -> Array:
            return _each(augment, support.inputs, jax.random.split(key, len(support.mask)))

        count = len(self.colour)
        inputs = lax.collapse(self._map(view, is_grey(support), key, encode).swapaxes(0, 1), 0, 2)
        return Support(
            inputs, support.labels.repeat(count), support.mask.repeat(count), support.ways
        )

    def of_queries(
        self, images: Array, grey: Array, key: Array, function: Callable[[Array], Tree]
    ) -> Tree:
        """Stacks `function` of each view. All share one draw, so a query's place is no matter."""

        def view(augment: Augmentation, key: Array) -> Array:
            return jax.vmap(lambda image: augment(image[None], key)[0])(images)

        return self._map(view, grey, key, function)

    def _map(
        self,
        view: Callable[[Augmentation, Array], Array],
        grey: Array,
        key: Array,
        function: Callable[[Array], Tree],
    ) -> Tree:
        kinds = list(dict.fromkeys(self.colour + self.grey))
        branches = [lambda key, kind=kind: view(kind, key) for kind in kinds]
        for_colour, for_grey = (jnp.array([kinds.index(kind) for kind in each]) for each in self)
        plan = jnp.where(grey, for_grey, for_colour), jax.random.split(key, len(self.colour))
        return lax.map(lambda each: function(lax.switch(each[0], branches, each[1])), plan)


def is_grey(support: Support) -> Array:
    """Whether no image of the support set, [n, height, width, channels], has any colour."""
    has_colour = (support.inputs != support.inputs[..., :1]).any((1, 2, 3))
    return ~(has_colour & support.mask).any()


def _each(augment: Augmentation, images: Array, keys: Array) -> Array:
    return jax.vmap(lambda image, key: augment(image[None], key)[0])(images, keys)
