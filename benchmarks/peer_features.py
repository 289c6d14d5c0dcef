"""Saves timm's or transformers' features. Arguments: a model, an `.npy`, and image files."""

import sys

import numpy as np
import timm
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

if __name__ == "__main__":
    name, output, *files = sys.argv[1:]
    images = [Image.open(file).convert("RGB") for file in files]
    torch.set_grad_enabled(False)
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        features = model(torch.stack([transform(image) for image in images]))
    else:
        inputs = AutoImageProcessor.from_pretrained(name, backend="pil")(
            images, return_tensors="pt"
        )
        features = AutoModel.from_pretrained(name)(**inputs).pooler_output
    np.save(output, features.numpy())
