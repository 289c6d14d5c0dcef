import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fsl_jax
from fsl_jax.config.defaults import flatten
from fsl_jax.config.loading import override

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.steps", "1e3", 1000),
        ("train.bsr", "1", 1.0),
        ("eval.shots", "5", (5,)),
        ("eval.shots", "(1, 5,)", (1, 5)),
        ("eval.datasets", "('digits',)", ("digits",)),
        ("eval.datasets", "digits,glyphs", ("digits", "glyphs")),
        ("eval.datasets", "()", ()),
        ("train.augment.flip", "True", True),
        ("data.path", "2024", "2024"),
        ("eval.paths.folder", "my/pictures", "my/pictures"),
        ("learner.options.anything", "0.5", 0.5),
    ],
)
def test_overrides_read_as_people_type_them(key, text, value):
    config = fsl_jax.load_config("quickstart")
    override(config, key, text)
    assert config[key] == value and type(config[key]) is type(value)


def test_a_loaded_config_refuses_new_keys():
    with pytest.raises(AttributeError, match="steps"):
        fsl_jax.load_config("quickstart").train.stpes = 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=quickstrt", "Did you mean 'quickstart'"),
        ("--config=experiments/maml_teired.py", "no file .* Did you mean 'maml_tiered'"),
        ("--config.train.step=3", "Did you mean 'train.steps'"),
        ("--train.steps=3", "Did you mean '--config.train.steps'"),
        ("--data-dir=x", "Did you mean '--data_dir'"),
        ("--protocol=episodc", "Did you mean 'episodic'"),
        ("--config.learner.name=protonets", "Did you mean 'protonet'"),
        ("--config.learner.name=absent.py:f", "no Python file absent.py"),
        ("--config.backbone.name=ResNet-10", "Did you mean 'resnet10'"),
        ("--config.data.name=cifarfs", "Did you mean 'cifar_fs'"),
        ("--config.train.steps=many", "train.steps must be a whole number"),
        ("--config.train.steps=-1", "train.steps must lie between 0"),
        ("--config.eval.shots=1,1", "different whole numbers"),
        ("--config.eval.episodes=1e7", "between 1 and 100,000"),
        ("--config.eval.shots=7", r"Class 'class\d+' in the test split .* has 10 images"),
        ("--config.train.ways=13", "has 12 classes, too few for 13-way .* train.ways"),
        ("--config.data.image_size=8", "16 or more"),
        ("--config.learner.name=maml --config.eval.ways=2", "must be equal"),
        (
            "--config.learner.name=finetune --config.learner.finetune.tune=all",
            "Choose from: frozen",
        ),
        ("--config.train.mining=adverserial", "Did you mean 'adversarial'"),
        ("--config.train.mining=curriculum --config.learner.name=tim", "by classification"),
        ("--config.eval.episode_list=nowhere.jsonl", "no episode list nowhere.jsonl"),
        ("--config.learner.options.scale=2", "as learner.protonet.<option>"),
        ("--config.train.validation_shots=10", "Lower train.validation_shots"),
        ("--config.eval.datasets=cifar_fs --data_dir=nowhere", "--config.eval.paths.cifar_fs"),
        (
            "--config.learner.name=simpleshot --config.data.split_fractions=0,0,1",
            "unless learner.simpleshot.centre=false",
        ),
        ("--config.backbone.weights=nowhere", "finished training"),
        ("--config.data.name=omniglot", "Found no test images .* Layouts: images_background"),
        (
            "--config.data.name=tiered_imagenet --config.data.path= --data_dir=nowhere",
            "no folder nowhere/tiered_imagenet .*renmengye.* Layouts",
        ),
    ],
)
def test_bad_input_gets_one_line_and_no_workdir(command, tmp_path, flags, message):
    status, _, errors = command(*flags.split())
    assert status == 1
    assert re.fullmatch(f"error: .*{message}.*\n", errors)
    assert not (tmp_path / "run").exists()


def test_a_fault_in_an_experiment_file_names_its_line(command, tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return 1 / 0\n")
    assert "mine.py, line 2: ZeroDivisionError" in command(f"--config={tmp_path}/mine.py")[2]


def test_the_learner_and_backbone_in_the_docs_train_and_evaluate(command, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (tmp_path / "mine.py").write_text("\n".join(blocks))
    status, output, _ = command(
        f"--config.learner.name={tmp_path}/mine.py:cosine",
        f"--config.backbone.name={tmp_path}/mine.py:TwoBlocks",
        *("--config.learner.options.temperature", "5", "--config.train.steps=30"),
    )
    assert status == 0 and "3-way 2-shot" in output
    assert json.loads((tmp_path / "run/results.json").read_text())["results"][1]["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("experiment", "pages"),
    [("quickstart", ["configuration", "methods"]), ("active_mnist", ["active-online"])],
)
def test_every_setting_is_documented(experiment, pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    names = {key.rpartition(".")[2] for key in flatten(fsl_jax.load_config(experiment))}
    assert {name for name in names if not re.search(rf"[`.]{name}`", text)} == set()


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", ROOT / "launch.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--workdir" in done.stdout and not re.search(r"\| +jax$", done.stderr, re.M)
