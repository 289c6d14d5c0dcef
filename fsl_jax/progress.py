"""Progress bars, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int, unit: str, done: int = 0, keep: bool = False) -> tqdm:
    """A bar with the time left. Quick jobs show none, and a log file gets a line now and then."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        leave=keep,
        delay=0 if keep else 2,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        smoothing=0.05,
        dynamic_ncols=True,
    )
