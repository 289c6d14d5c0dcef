"""`submission/`: what the challenge asks for, but for the paper."""

import pprint
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

import fsl_jax
from fsl_jax import files
from fsl_jax.config.defaults import flatten
from fsl_jax.config.identity import default_settings, in_use
from fsl_jax.protocols.weights import Weights, model_folder, save_weights
from fsl_jax.reports import leaderboard, tables
from fsl_jax.reports.results import Results

_PLACES = (
    "backbone.weights",
    "data.path",
    "eval.paths.",
    "eval.unlabeled.lists",
    "resources.",
    "name",
)

_README = """\
# CD-FSL challenge, Track {track}

5-way accuracy in percent, with 95% intervals. The method is {inference}.

{table}
{verdict}

{notes}
## Reproducing it

With fsl_jax {version}, in this folder, and with the data sets in `DIR`, this tests the weights:

```sh
fsl-jax run --config=experiment.py --data_dir=DIR --config.train.steps=0 --config.backbone.weights=.
```

{training}

fsl_jax reimplements the challenge's evaluation code; its `docs/cdfsl.md` lists the differences. The
challenge also asks for a paper of 2 to 4 pages, and for a public link to the code and the weights.
"""

_FROM_SCRATCH = "Without its last two flags, it trains them first."
_FROM_ANOTHER_RUN = (
    "They descend from another run's weights. To train them again, repeat that run's command, and "
    "give its workdir to `--config.backbone.weights` in place of the last two flags."
)

_EXPERIMENT = '''\
"""The settings of this submission, where they differ from fsl_jax {version}'s defaults."""

import fsl_jax

SETTINGS = {settings}


def get_config():
    config = fsl_jax.default_config()
    for key, value in SETTINGS.items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    return config
'''


def write(
    folder: Path, config: ConfigDict, results: Results, trained: Mapping[str, Weights | None]
) -> None:
    """Replaces our own files, and leaves any that the user has added."""
    assert results.summary
    folder.mkdir(exist_ok=True)
    for key, weights in trained.items():
        if weights:
            model_folder(folder, key).mkdir(parents=True, exist_ok=True)
            save_weights(model_folder(folder, key), weights)
    defaults, values = default_settings(), flatten(config)
    changed = {
        key: values[key]
        for key, value in flatten(in_use(config)).items()
        if value != defaults.get(key) and not key.startswith(_PLACES)
    }
    settings, version = pprint.pformat(changed), fsl_jax.__version__
    files.write(folder / "experiment.py", _EXPERIMENT.format(settings=settings, version=version))
    files.write(folder / "results.json", results.files()["results.json"])
    readme = _README.format(
        track=results.summary["track"],
        inference="transductive" if results.rows[0]["transductive"] else "inductive",
        table=tables.markdown(leaderboard.cells(results.rows)),
        verdict=leaderboard.verdict(results.summary),
        notes="".join(f"- {tables.markdown_text(note)}\n" for note in results.notes()),
        version=version,
        training=_FROM_ANOTHER_RUN if config.backbone.weights else _FROM_SCRATCH,
    )
    files.write(folder / "README.md", readme)
