"""Prints the seconds that timm or transformers takes to embed an image of 224 pixels.

Arguments: a case, a batch size, and the number of such processes that share the cores.
"""

import os
import sys

import torch

from benchmarks.cases import EMBEDDED_IMAGES, EMBEDDING_CASES, measure
from benchmarks.peer_steps import DEVICE


def load(name: str) -> torch.nn.Module:
    if not name.startswith("timm/"):
        from transformers import AutoModel

        return AutoModel.from_pretrained(name).eval()
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    if "resnet" not in name:
        return model
    from torch.fx.experimental.optimization import fuse

    return fuse(model)  # Folds BatchNorm into the convolutions.


def time_embedding(name: str, batch_size: int) -> float:
    layout = {"device": DEVICE, "memory_format": torch.channels_last}
    model, images = load(name).to(**layout), torch.rand(batch_size, 3, 224, 224).to(**layout)
    calls = max(EMBEDDED_IMAGES // batch_size, 1)

    @torch.inference_mode()
    def embed() -> None:
        for _ in range(calls):
            output = model(images)
            getattr(output, "pooler_output", output).cpu()

    return measure(embed)["steady"] / (calls * batch_size)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As JAX's.
    torch.set_num_threads(max((os.cpu_count() or 1) // int(sys.argv[3]), 1))
    print(time_embedding(EMBEDDING_CASES[sys.argv[1]], int(sys.argv[2])))
