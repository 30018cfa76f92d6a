"""reid study examples/new_backbone/compare.py --workdir runs/backbone"""

from pathlib import Path

from reid_jax.studies import Row, Study, Table


def get_study() -> Study:
    rows = [Row("ResNet"), Row("PlainNet", {"model.backbone": f"{Path(__file__).parent}/plain_net.py:PlainNet"})]
    table = Table("A new backbone", ["demo"], rows, split="val", baseline="ResNet")
    return Study("A plain network against a ResNet", "demo", [table], seeds=(0, 1, 2))
