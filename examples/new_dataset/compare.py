"""reid study examples/new_dataset/compare.py --workdir runs/dataset"""

from pathlib import Path

from reid_jax.studies import Row, Study, Table


def get_study() -> Study:
    mixed = {"data.train": ("demo", f"{Path(__file__).parent}/night_shift.py:NightShift")}
    rows = [Row("by day"), Row("with the night shift", mixed)]
    table = Table("A new dataset", ["demo/night"], rows, split="val", baseline="by day")
    return Study("Does night-time data help at night?", "demo", [table], seeds=(0, 1, 2))
