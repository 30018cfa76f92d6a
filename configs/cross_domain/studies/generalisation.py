"""The cross-domain baseline under the three protocols that today's domain generalisation papers use."""

from reid_jax.studies import Best, Row, Study, Table

LARGE = ("market1501", "msmt17", "cuhk03")
SMALL = ("prid2011", "grid", "viper", "ilids")


def row(sources: tuple[str, ...], targets: tuple[str, ...], pool_splits: bool) -> Row:
    changes = {"data.train": sources, "data.pool_splits": pool_splits, "data.multi_camera_only": False}
    return Row(" + ".join(sources), changes, targets)


def leave_one_out(pool_splits: bool) -> list[Row | Best]:
    rows = [row((*(s for s in LARGE if s != target), "cuhk_sysu"), (target,), pool_splits) for target in LARGE]
    return [*rows, Best("each left out in turn", rows)]


def get_study() -> Study:
    first = row(("market1501", "cuhk02", "cuhk03", "cuhk_sysu"), SMALL, pool_splits=True)
    compare = "Published averages of another method, BAU (ResNet-50, NeurIPS 2024): {} rank-1 and {} mAP.".format
    return Study(
        "Domain generalisation",
        "cross-domain",
        [
            Table("Protocol 1: all images, small targets", SMALL, [first], compare(69.5, 77.2), average=True),
            Table("Protocol 2: training splits only", LARGE, leave_one_out(False), compare(61.7, 48.1), average=True),
            Table("Protocol 3: all images", LARGE, leave_one_out(True), compare(65.7, 52.3), average=True),
        ],
    )
