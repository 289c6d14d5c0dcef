"""EasyFSL's heads on a table of features. Arguments: a verb, a case, and a file of episodes.

`time` prints the seconds an episode at the best thread count. `answer` replaces the file by the
queries' probabilities, computed in float64.
"""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from easyfsl import methods

from benchmarks.cases import HEAD_CASES, measure

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# These turn EasyFSL's scores into our probabilities. Its ProtoNet's distances are not squared.
PROBABILITIES = {
    "PrototypicalNetworks": lambda scores: (-(scores**2)).softmax(1),
    "SimpleShot": lambda scores: (10 * scores).softmax(1),
    "TIM": lambda scores: (10 * scores).softmax(1),
}


def main(verb: str, name: str, file: str) -> None:
    case, stored = HEAD_CASES[name], np.load(file)
    table = torch.tensor(stored["table"], device=DEVICE)
    table = table.double() if verb == "answer" else table
    torch.set_default_dtype(table.dtype)
    indices, labels = (
        torch.tensor(stored[key][: case.episodes], device=DEVICE).long()
        for key in ("indices", "labels")
    )
    size, model = int(stored["shape"][:2].prod()), getattr(methods, case.theirs)()

    def outputs() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        with torch.no_grad() if case.theirs == "TIM" else torch.inference_mode():
            for rows, answers in zip(indices, labels, strict=True):
                features = table.index_select(0, rows)
                model.process_support_set(features[:size], answers[:size])
                yield model(features[size:]), answers[size:]

    def seconds(threads: int) -> float:
        torch.set_num_threads(threads)
        times = measure(lambda: int(sum((x.argmax(1) == y).sum() for x, y in outputs())))
        return times["steady"] / len(indices)

    if verb == "time":
        print(min(map(seconds, {1, torch.get_num_threads()})))
    else:
        convert = PROBABILITIES.get(case.theirs, lambda probabilities: probabilities)
        np.savez(file, probabilities=[convert(x).cpu().numpy() for x, _ in outputs()])


if __name__ == "__main__":
    main(*sys.argv[1:])
