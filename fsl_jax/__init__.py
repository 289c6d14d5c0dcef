"""Learning from few labels in JAX. Only the names in `__all__` are public."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `fsl-jax --help` does not wait for JAX.
_HOMES = {
    "run": "protocols",
    "Results": "reports.results",
    "compare": "reports.comparison",
    "sweep": "protocols.sweeping",
    "prepare": "protocols.preparation",
    "predict": "protocols.pictures.prediction",
    "suggest": "protocols.pictures.suggestion",
    "load_config": "config.loading",
    "default_config": "config.defaults",
    "UserError": "errors",
    "Learner": "learners.base",
    "Support": "learners.base",
    "Queries": "learners.base",
    "feature_learner": "learners.base",
    "solve_positive": "learners.solving",
    "Backbone": "backbones.layers",
    "ConvNorm": "backbones.layers",
    "Strategy": "sequential.selection",
    "OnlineLearner": "sequential.online",
    "select": "sequential.catalog",
    "online_learner": "sequential.catalog",
    "gradient_features": "sequential.features",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fsl_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fsl_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
