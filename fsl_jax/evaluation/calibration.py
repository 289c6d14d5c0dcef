"""Shows a learner the features of the training classes, as SimpleShot needs for its centre."""

import jax
import jax.numpy as jnp
import numpy as np

from fsl_jax.data.image_set import ImageSet
from fsl_jax.evaluation.encoding import Encode, Encoder
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.learners.base import Calibrate, Support, Variables
from fsl_jax.parallel import Resources

_MOST_IMAGES = 10_000  # Their mean is off by a hundredth of a feature's deviation.


def calibrated(
    calibrate: Calibrate,
    encode: Encode,
    variables: Variables,
    base: ImageSet,
    resources: Resources,
    cache: FeatureCache | None = None,
) -> Variables:
    """Uses images spaced evenly through `base`, so that every class has its share."""
    count = min(len(base.images), _MOST_IMAGES)
    rows = np.arange(count) * len(base.images) // count
    encoder = Encoder(encode, variables, base.images.shape, resources, cache)
    features = encoder(base.images, rows)
    support = Support(
        features, jnp.array(base.labels[rows]), jnp.ones(count, bool), len(base.classes)
    )
    return jax.device_get(jax.jit(calibrate)(variables, support))
