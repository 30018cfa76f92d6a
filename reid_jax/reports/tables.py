"""Tables of results."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate


def plain_table(rows: Sequence[Mapping[str, Any]]) -> str:
    return tabulate(rows, "keys", floatfmt=".1f", intfmt=",")
