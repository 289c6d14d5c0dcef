"""Every shipped experiment runs, shrunken, on toy images in its data set's own layout."""

import pytest

import fsl_jax
from fsl_jax.config.loading import shipped_experiments
from fsl_jax.data import splits
from fsl_jax.learners import LEARNERS
from tests import toy_data


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for split in splits.SPLITS:
        for name in ("omniglot", "cifar_fs", "mini_imagenet"):
            toy_data.write_folders(root / name, splits.official_classes(name, split)[:5], 6)
        names = splits.official_classes("tiered_imagenet", split)[:5]
        toy_data.write_tiered(
            root / "tiered_imagenet", split, {name: toy_data.pixels(name, 6) for name in names}
        )
    return root


def shrunken(name):
    config = fsl_jax.load_config(name)
    config.data.image_size = 16
    config.backbone.conv4.width = config.backbone.resnet10.width = 4
    config.learner.finetune.epochs = 1
    config.train.update(
        steps=2, ways=5, shots=1, queries=1, episodes_per_step=2, validation_episodes=4
    )
    config.eval.update(shots=(1,), queries=5, episodes=4)
    config.resources.devices = 1
    # Experiments that differ only in their data then share compiled programs.
    config.train.probe_episodes = config.train.augment.shift = 0
    return config


@pytest.mark.parametrize(
    "name", [n for n in shipped_experiments() if "cdfsl" not in n and "mnist" not in n]
)
def test_it_runs(name, data_dir, tmp_path):
    assert f"--config=experiments/{name}.py" in shipped_experiments()[name].read_text()
    config = shrunken(name)
    rows = fsl_jax.run(config, tmp_path, data_dir=data_dir).rows
    assert [row["dataset"] for row in rows] == [config.data.name, *config.eval.datasets]
    assert rows[0]["selected_step"] == 2 and not rows[0]["comparable"]
    assert rows[0]["transductive"] == name.startswith("maml")


@pytest.mark.parametrize("data", ["cifar_fs", "mini", "tiered"])
@pytest.mark.parametrize("learner", ["protonet", "r2d2", "metaoptnet", "maml"])
def test_the_grid_has_the_published_recipes(learner, data):
    config = fsl_jax.load_config(f"{learner}_{data}")
    train, is_small = config.train, data == "cifar_fs"
    assert config.learner.name == learner and config.data.name.startswith(data)
    assert (config.data.image_size, config.backbone.resnet12.drop_size) == (
        (32, 2) if is_small else (84, 5)
    )
    assert (train.steps, train.episodes_per_step) == (60_000, 4 if learner == "maml" else 8)
    assert (train.validate_every, train.validation_episodes) == (1000, 2000)
    if learner in ("protonet", "maml"):
        assert config.eval.shots == (train.shots,)
    else:
        assert (train.shots, config.eval.shots) == (10 if data == "tiered" else 5, (1, 5))


@pytest.fixture(scope="module")
def backbone_workdir(data_dir, tmp_path_factory):
    config = shrunken("protonet_cifar_fs")
    return fsl_jax.run(config, tmp_path_factory.mktemp("source"), data_dir=data_dir).workdir


# The CD-FSL entries run on such a backbone in test_cdfsl_experiments.py.
ENTRIES = {"large_margin", "meta_finetune", "multi_head", "soft_pseudo_label"}


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name not in ENTRIES])
def test_every_learner_runs_on_a_trained_backbone(learner, backbone_workdir, data_dir, tmp_path):
    config = shrunken("protonet_cifar_fs")
    config.learner.name, config.backbone.weights = learner, str(backbone_workdir)
    # These have heads of their own to store and load again.
    config.train.steps = 2 if learner in ("baseline_pp", "meta_sgd", "relation") else 0
    (row,) = fsl_jax.run(config, tmp_path, data_dir=data_dir).rows
    assert row["learner"] == learner and row["selected_step"] == config.train.steps
    assert row["transductive"] == (learner in ("laplacianshot", "pt_map", "tim"))


def test_resnet12_trains_with_mining_and_dropblock(data_dir, tmp_path):
    config = shrunken("metaoptnet_cifar_fs")
    config.backbone.name, config.backbone.resnet12.width = "resnet12", 2
    config.train.update(mining="curriculum", candidates=2, label_smoothing=0.1)
    (row,) = fsl_jax.run(config, tmp_path, data_dir=data_dir).rows
    assert (row["backbone"], row["mining"], row["train_shots"]) == ("resnet12", "curriculum", 1)
