"""Every shipped experiment runs, shrunken, on toy images in its data set's own layout."""

import pytest

import fsl_jax
from fsl_jax.config.loading import shipped_experiments
from fsl_jax.data import splits
from tests import toy_data


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for split in splits.SPLITS:
        for name in ("omniglot", "cifar_fs"):
            toy_data.write_folders(root / name, splits.official_classes(name, split)[:5], 6)
        names = splits.official_classes("tiered_imagenet", split)[:5]
        toy_data.write_tiered(
            root / "tiered_imagenet", split, {name: toy_data.pixels(name, 6) for name in names}
        )
    return root


@pytest.mark.parametrize("name", shipped_experiments())
def test_it_runs(name, data_dir, tmp_path):
    assert f"--config=experiments/{name}.py" in shipped_experiments()[name].read_text()
    config = fsl_jax.load_config(name)
    config.data.image_size = 16
    config.backbone.conv4.width = config.backbone.resnet10.width = 4
    config.learner.finetune.epochs = 1
    config.train.update(
        steps=2, ways=5, shots=1, queries=1, episodes_per_step=2, validation_episodes=4
    )
    config.eval.update(shots=(1,), queries=5, episodes=4)
    config.resources.devices = 1
    rows = fsl_jax.run(config, tmp_path, data_dir=data_dir).rows
    assert [row["dataset"] for row in rows] == [config.data.name, *config.eval.datasets]
    assert rows[0]["selected_step"] == 2 and not rows[0]["comparable"]
    assert rows[0]["transductive"] == name.startswith("maml")
