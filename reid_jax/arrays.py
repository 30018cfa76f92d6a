"""The vocabulary of array annotations.

Axes: B batch, H and W height and width, C channels, D embedding width, N items, Q queries, G gallery items.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Strings: TypeAlias = NDArray[np.str_]
"""[N] labels. The empty string means unknown."""

Tree: TypeAlias = Any
"""Nested dictionaries of arrays."""
