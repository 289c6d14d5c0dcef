"""EasyFSL's own test loop as a whole command: ProtoNet, Conv-4, 5-way 5-shot, from image files.

Arguments: a JSON file that lists the classes' folders, the episodes, the loader's workers, and the
memory layout.
"""

import json
import sys
from pathlib import Path

import torch
from easyfsl.datasets import FewShotDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from PIL import Image
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.data import DataLoader, Sampler
from torchvision.transforms.functional import pil_to_tensor

from benchmarks import torch_models

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# EasyFSL 1.5.0 passes an argument that PyTorch's sampler no longer takes.
Sampler.__init__ = lambda self, data_source=None: None


class ClassFolders(FewShotDataset):
    """Leaner than EasyFSL's `EasySet`, which would resize, crop and normalise image by image."""

    def __init__(self, classes: list[list[str]]) -> None:
        self.items = [
            (file, label)
            for label, folders in enumerate(classes)
            for folder in folders
            for file in Path(folder).iterdir()
        ]

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        file, label = self.items[item]
        return pil_to_tensor(Image.open(file).convert("RGB")), label

    def __len__(self) -> int:
        return len(self.items)

    def get_labels(self) -> list[int]:
        return [label for _, label in self.items]


def main(classes: str, episodes: str, workers: str, layout: str) -> None:
    dataset = ClassFolders(json.loads(Path(classes).read_text()))
    sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=int(episodes))
    loader = DataLoader(
        dataset,
        batch_sampler=sampler,
        num_workers=int(workers),
        collate_fn=sampler.episodic_collate_fn,
    )
    memory_format = getattr(torch, layout)
    backbone = torch_models.conv4(3, 64).eval()
    for block in backbone[:4]:
        block[0] = fuse_conv_bn_eval(*block[0])
    backbone.register_forward_pre_hook(
        lambda _, inputs: (inputs[0].contiguous(memory_format=memory_format) / 255 - 0.45) / 0.225
    )
    model = PrototypicalNetworks(backbone).to(DEVICE, memory_format=memory_format)
    print(evaluate(model, loader, DEVICE, use_tqdm=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
