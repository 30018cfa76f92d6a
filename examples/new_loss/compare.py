"""reid study examples/new_loss/compare.py --workdir runs/loss"""

from pathlib import Path

from reid_jax.studies import Row, Study, Table

CONTRASTIVE = {
    "loss.triplet.weight": 0.0,
    "loss.custom.weight": 1.0,
    "loss.custom.function": f"{Path(__file__).parent}/contrastive.py:contrastive",
    "loss.custom.options.temperature": 0.1,
}


def get_study() -> Study:
    rows = [Row("triplet"), Row("contrastive", CONTRASTIVE)]
    table = Table("A new loss", ["demo"], rows, split="val", baseline="triplet")
    return Study("Contrastive against triplet loss", "demo", [table], seeds=(0, 1, 2))
