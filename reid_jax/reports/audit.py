"""An audit of a dataset, as text."""

import itertools
from collections.abc import Mapping
from typing import Any

from reid_jax.data.audit import KINDS
from reid_jax.errors import some_of

SHOWN = {True: 50, False: 5}  # Of each kind of fault, and of warning.


def audit_text(audit: Mapping[str, Any]) -> str:
    lines = []
    for kind, group in itertools.groupby(audit["findings"], lambda finding: finding["kind"]):
        (is_fault, meaning), findings = KINDS[kind], list(group)
        lines.append(f"{'FAULT' if is_fault else 'warning'} ({len(findings):,}): {meaning}.")
        for finding in findings[: SHOWN[is_fault]]:
            lines.append("  " + ": ".join(filter(None, (finding["subject"], some_of(finding["files"], 4)))))
        lines += [f"  and {len(findings) - SHOWN[is_fault]:,} more, which --json lists"] * (
            len(findings) > SHOWN[is_fault]
        )
        lines.append("")
    return "\n".join(
        [*lines, "{dataset}: {images:,} images; faults: {faults:,}; warnings: {warnings:,}".format(**audit)]
    )
