"""Every CD-FSL experiment runs, with its published settings shrunken, on toy targets."""

import jax
import numpy as np
import pytest

import fsl_jax
from fsl_jax.config.loading import shipped_experiments
from fsl_jax.protocols.weights import load_weights

NAMES = [name for name in shipped_experiments() if name.startswith("cdfsl_")]
NAMES.remove("cdfsl_fast")  # It trains nothing: see test_pretrained.py.
INDUCTIVE = ("finetune", "finetune_bsr", "protonet", "deep_transfer", "self_supervised")
OWN_BACKBONE = ("bsr_ensemble", "fast_track1", "deep_transfer", "multi_head", "soft_pseudo_label")


def shrunken(name):
    config = fsl_jax.load_config(name)
    config.data.update(name="cifar_fs", image_size=16)
    backbone, learner, train = config.backbone, config.learner, config.train
    if name.removeprefix("cdfsl_") not in OWN_BACKBONE:
        backbone.name = "conv4"  # It compiles in a third of the time.
    backbone.conv4.width = 8
    for options in (backbone.resnet10, backbone.resnet18, backbone.resnet12_dense):
        options.width = 4
    backbone.members = min(backbone.members, 2)
    learner.finetune.epochs = learner.large_margin.steps = learner.multi_head.test_epochs = 1
    learner.soft_pseudo_label.update(epochs=1, teaching_epochs=1)
    learner.meta_finetune.update(width=6, meta_epochs=1, test_epochs=1, test_linear_epochs=1)
    learner.meta_finetune.meta_share = 0.5
    train.update(steps=2, ways=5, shots=1, queries=1, batch_size=4)
    train.pretrain.update(ratio=min(train.pretrain.ratio, 1.0), batch_size=4)
    config.eval.update(shots=(1,), queries=2, episodes=2, datasets=("isic", "chestx"))
    config.resources.update(devices=1, chunk_size=1)
    return config


@pytest.mark.parametrize("name", NAMES)
def test_it_runs(name, cdfsl_data, tmp_path):
    assert f"--config=experiments/{name}.py:cpu" in shipped_experiments()[name].read_text()
    assert fsl_jax.load_config(f"{name}:cpu").data.image_size == 32
    published = fsl_jax.load_config(name)
    assert (published.eval.shots, published.eval.episodes) == ((5, 20, 50), 600)
    config, short = shrunken(name), name.removeprefix("cdfsl_")
    results = fsl_jax.run(config, tmp_path, data_dir=cdfsl_data)
    for row in results.rows:
        assert row["selected_step"] == 2 and 0 <= row["accuracy"] <= 1 and not row["comparable"]
        assert row["transductive"] != (short.removesuffix("_unlabeled") in INDUCTIVE)
        assert row["track"] == (2 if short.endswith(("blending", "unlabeled")) else 1)

    if short == "self_supervised_unlabeled":
        for target in config.eval.datasets:
            seen = load_weights(tmp_path / "submission/models" / target).seen
            assert set(seen) == {"cifar_fs", f"unlabelled {target}"}
    if short == "meta_finetune":
        before = load_weights(tmp_path / "pretraining").variables["backbone"]
        after = load_weights(tmp_path / "models/1-shot").variables["backbone"]
        for kind in ("params", "batch_stats"):
            same = [
                jax.tree.all(jax.tree.map(np.allclose, before[kind], after[kind][f"members_{i}"]))
                for i in range(2)
            ]
            assert same == [False, True]
