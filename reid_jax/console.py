"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("reid_jax")
log.setLevel(logging.INFO)
log.addHandler(_AboveProgressBars())
log.propagate = False


def progress_bar(description: str, total: int, unit: str = " images", **options: Any) -> tqdm:
    """A bar that shows only on a terminal, and only while the logger lets INFO through."""
    disable = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=disable, **options)
