"""The `online` protocol: predict each sample of a stream, see its label, and count the mistakes."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.config import identity
from fsl_jax.data import index_lists
from fsl_jax.data.sampling import shuffled
from fsl_jax.errors import require
from fsl_jax.parallel import one_blas_thread
from fsl_jax.progress import progress_bar
from fsl_jax.protocols import placement, workdir
from fsl_jax.protocols.factories import configured
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.sequential import publishing
from fsl_jax.protocols.sequential.samples import Samples
from fsl_jax.reports import tables
from fsl_jax.reports.sequential import OnlineResults
from fsl_jax.sequential.catalog import ONLINE_LEARNERS
from fsl_jax.sequential.online import OnlineLearner, answers

_MOST_SAMPLES = 250_000


def run(config: ConfigDict, inputs: Inputs, folder: Path | None) -> OnlineResults:
    require(not config.eval.lists, "eval.lists is for --protocol=active. A stream is eval.stream.")
    factory, options = configured("learner", config.learner, ONLINE_LEARNERS)
    learner = factory(**options)
    require(
        isinstance(learner, OnlineLearner),
        f"{config.learner.name} must return an fsl_jax.OnlineLearner.",
    )
    samples = Samples(config, inputs)
    streams = _streams(config, samples)
    named = publishing.settings_under(config, "protocol", "seed", "data.", "learner.")
    folder = folder or publishing.default_workdir(inputs, named)
    # Nothing learnt is stored, so any online run may follow another in its workdir.
    record = workdir.make_record(identity.in_use(config), {"protocol": "online"})

    bar = progress_bar("Learning", len(streams), "run")
    with placement.opened(folder, record) as folder, one_blas_thread(), bar:
        used = np.unique(np.concatenate([np.concatenate(each) for each in streams]))
        (features,) = samples.features(samples.images[used])
        rows, mistakes, lines = [], [], []
        for number, (initial, stream) in enumerate(streams):
            order = np.concatenate([initial, stream])
            given = features[np.searchsorted(used, order)], samples.labels[order]
            said = np.asarray(answers(learner, *given, len(initial), samples.classes))
            wrong = np.flatnonzero(said != samples.labels[stream])
            mistakes.append(wrong)
            lines += [(number, i, stream[i], samples.labels[stream[i]], said[i]) for i in wrong]
            rows.append(_row(config, samples, number, initial, stream) | {"mistakes": len(wrong)})
            bar.update()
        results = OnlineResults("online", rows, folder, workdir.next_evaluation(folder), mistakes)
        more = {
            "mistakes.csv": tables.of_numbers(
                ("run", "position", "index", "label", "answer"), lines
            )
        }
        for number, (initial, stream) in enumerate(streams):
            more[f"initial_sets/run_{number}.txt"] = index_lists.to_text(initial)
            more[f"lists/run_{number}.txt"] = index_lists.to_text(stream)
        publishing.publish(results, record, more)
        return results


def _streams(config: ConfigDict, samples: Samples) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each run's initial set and its stream. They share no sample."""
    settings = config.eval
    sets, streams = (
        samples.read_lists(settings[key], f"eval.{key}") for key in ("initial_sets", "stream")
    )
    runs = max(len(sets), len(streams)) or settings.runs
    require(
        {len(sets), len(streams)} <= {0, 1, runs},
        f"There are {len(sets)} initial sets and {len(streams)} streams. Give as many, or one.",
    )
    found = []
    for number in range(runs):
        order = shuffled(len(samples.labels), config.seed, f"stream {number}")
        stream = streams[number % len(streams)] if streams else None
        # Under `data.validation`, streams come from the part held out and initial sets do not.
        known = order[~np.isin(order, samples.held_out if stream is None else stream)]
        initial = (
            sets[number % len(sets)]
            if sets
            else _first_of_each_class(known, samples, settings.initial_per_class)
        )
        if stream is None:
            fresh = ~np.isin(order, initial) & (
                np.isin(order, samples.held_out) | (not config.data.validation)
            )
            require(
                settings.samples <= fresh.sum(),
                f"Of the samples, only {fresh.sum():,} can be streamed. Lower eval.samples.",
            )
            stream = order[fresh][: settings.samples]
        shared = np.intersect1d(initial, stream)
        require(
            not len(shared),
            f"In run {number}, the stream repeats {len(shared)} samples of the initial set, such "
            f"as {''.join(map(str, shared[:1]))}. List each sample once.",
        )
        require(len(initial), "The stream leaves no sample for the initial set. Shorten it.")
        require(len(stream) <= _MOST_SAMPLES, f"A stream may have {_MOST_SAMPLES:,} samples.")
        found.append((initial, stream))
    return found


def _first_of_each_class(order: np.ndarray, samples: Samples, count: int) -> np.ndarray:
    labels = samples.labels[order]
    places = [np.flatnonzero(labels == label)[:count] for label in range(samples.classes)]
    return order[np.sort(np.concatenate(places))]


def _row(
    config: ConfigDict, samples: Samples, number: int, initial: np.ndarray, stream: np.ndarray
) -> dict:
    departures = samples.departures(["train"])
    if len(stream) != 10_000 or np.bincount(samples.labels[initial]).tolist() != [5] * 10:
        departures.append("the benchmark has 5 initial samples of each class, and then 10,000")
    if config.data.features != "pca50":
        departures.append("the benchmark prescribes the 50 PCA features")
    return {
        "run": number,
        "samples": len(stream),
        "initial": len(initial),
        "dataset": config.data.name,
        "features": config.data.features,
        "learner": config.learner.name,
        **publishing.verdict(departures),
        "fingerprint": publishing.fingerprint(initial, stream),
    }
