"""Measures reid_jax beside its peers, on generated data of real sizes, on one GPU or on the CPU.

    python scripts/benchmark.py                 # every case but `accuracy`
    python scripts/benchmark.py bnneck test
    python scripts/benchmark.py backbones --only resnet50 osnet_x1_0

PyTorch and timm are needed (`scripts/setup.sh oracles`). fast-reid, torchreid and faiss are used if they import.
"""

import argparse
import inspect
import sys
import traceback

from benchmarks.cases import Cases
from benchmarks.timing import isolated
from tabulate import tabulate

CASES = {
    name: inspect.getdoc(case) for name, case in vars(Cases).items() if inspect.isfunction(case) and name[0] != "_"
}


def main() -> int:
    listing = "\n".join(f"{name:12} {summary}" for name, summary in CASES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=[name for name in CASES if name != "accuracy"])
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="some of one case's models or sizes")
    options = parser.parse_args()
    if strange := set(options.cases) - set(CASES):
        parser.error(f"there is no case {strange.pop()}")
    has_gpu, hardware = isolated("timing:hardware")
    cases, status = Cases(has_gpu, options.only), 0
    print(hardware)
    for name in options.cases:
        rows = []
        try:
            for row in getattr(cases, name)():
                rows.append(row)
                print(*row.values(), file=sys.stderr)
        except Exception:  # A peer that fails must not cost the other figures.
            traceback.print_exc()
            status = 1
        print(f"\n{name}: {CASES[name]}\n{tabulate(rows, 'keys', floatfmt=',.2f')}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
