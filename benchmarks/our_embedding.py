"""Times embedding with a pretrained backbone, and prints JSON with the seconds of an image."""

import json
import sys
import tempfile

import jax
import numpy as np

from benchmarks.cases import EMBEDDED_IMAGES, EMBEDDING_CASES, measure
from fsl_jax import runtime
from fsl_jax.backbones import BACKBONES, published
from fsl_jax.evaluation.encoding import Encoder
from fsl_jax.learners.protonet import protonet
from fsl_jax.parallel import Resources


def time_embedding(name: str) -> dict[str, float]:
    model = published.read(published.download(name))
    count = EMBEDDED_IMAGES * (1 if jax.default_backend() == "cpu" else 32)
    images = np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)
    encode = protonet(BACKBONES[model.name](**model.options)).encode
    encoder = Encoder(encode, {"backbone": model.collections}, images.shape, Resources())
    times = measure(lambda: encoder(images, np.arange(count)))
    return {"steady": times["steady"] / count, "compile": times["first"] - times["steady"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first call compiles.
        runtime.prepare(cache)
        print(json.dumps(time_embedding(EMBEDDING_CASES[sys.argv[1]])))
