"""From a section of the settings to the factory that it names, and its options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config.identity import options_section
from fsl_jax.errors import UserError, require, suggest
from fsl_jax.plugins import find_factory, options_of


def configured(
    kind: str, section: ConfigDict, shipped: Mapping[str, Callable[..., Any]], positional: int = 0
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The options are checked against the factory, which first takes `positional` arguments."""
    factory = find_factory(kind, section.name, shipped)
    require(
        section.name not in shipped or not section.options,
        f"{kind}.options are for a factory of your own. Set those of {section.name} as "
        f"{kind}.{section.name}.<option>.",
    )
    options = section[options_section(section.name)].to_dict()
    try:
        inspect.signature(factory).bind(*[None] * positional, **options)
    except TypeError as error:
        known = options_of(factory)
        advice = "".join(suggest(key, known) for key in options if key not in known)
        raise UserError(f"{kind}.options do not suit {section.name}: {error}. {advice}") from None
    return factory, options
