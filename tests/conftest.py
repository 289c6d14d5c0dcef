import gc
import os
from pathlib import Path

import jax
import pytest

import fsl_jax
from fsl_jax import runtime
from fsl_jax.cli import main
from fsl_jax.data.splits import official_classes
from tests import launching, toy_data

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    return runtime.prepare(None)


# These spend their time running, and the others compiling.
OPTIMISED = {"test_active_online", "test_convolution", "test_real_data", "test_sequential"}


def release_programs():
    """Each compiled program holds memory mappings, of which Linux allows a process 65,530."""
    jax.clear_caches()
    gc.collect()


@pytest.fixture(scope="module", autouse=True)
def compiling(request):
    jax.config.update("jax_disable_most_optimizations", request.path.stem not in OPTIMISED)
    yield
    release_programs()


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    """20 classes of 10 images, which the default fractions split 12/4/4."""
    root = tmp_path_factory.mktemp("toy")
    toy_data.write_folders(root, [f"class{i:02d}" for i in range(20)], 10)
    return root


@pytest.fixture(scope="session")
def cdfsl_data(tmp_path_factory):
    """A source and the four targets, each in its own layout."""
    root = tmp_path_factory.mktemp("cdfsl")
    toy_data.write_folders(root / "cifar_fs", official_classes("cifar_fs", "train")[:6], 8)
    toy_data.write_targets(root)
    return root


@pytest.fixture
def config(toy_folder):
    """An experiment that takes seconds."""
    config = fsl_jax.default_config()
    config.data.update(path=str(toy_folder), image_size=16)
    config.backbone.conv4.width = 8
    config.train.update(steps=6, ways=3, shots=2, queries=2, episodes_per_step=2, log_every=1)
    config.train.update(validate_every=2, validation_episodes=8, checkpoint_every=2)
    config.train.augment.update(shift=1, flip=True)
    config.eval.update(ways=3, shots=(1, 2), queries=4, episodes=40)
    return config


@pytest.fixture
def command(config, tmp_path, capsys):
    """Runs `fsl-jax run` on that experiment, and returns its exit status, output and errors."""
    file = launching.write_experiment(config, tmp_path / "toy.py")

    def run(*flags):
        status = main(["run", f"--config={file}", f"--workdir={tmp_path / 'run'}", *flags])
        return status, *capsys.readouterr()

    return run


def _folder_from(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return _folder_from("FSL_JAX_TEST_DATA")


@pytest.fixture(scope="session")
def split_lists():
    return _folder_from("FSL_JAX_TEST_SPLITS")
