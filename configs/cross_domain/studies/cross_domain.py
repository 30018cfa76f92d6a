"""The tables and figures of "Establishing a Strong Baseline for Cross-Domain Person ReID"."""

from collections.abc import Sequence

from reid_jax.studies import Best, Counts, DomainMap, Row, Study, Table

MARKET, DUKE, CUHK03, CUHK02 = "market1501", "dukemtmc_reid", "cuhk03", "cuhk02"
SYSU, MSMT, AIRPORT, DPES = "cuhk_sysu", "msmt17", "airport", "three_dpes"
TARGETS = (MARKET, DUKE, CUHK03, "prid2011", "viper", "grid")
FIXED = (SYSU, MSMT, AIRPORT, DPES)

Scores = Sequence[tuple[float, float] | None]

TABLE_1 = {
    AIRPORT: (1381, 8660, 6),
    DUKE: (1404, 32948, 8),
    MARKET: (1501, 32668, 6),
    CUHK03: (1467, 14097, 10),
    SYSU: (11934, 34574, None),
    MSMT: (3060, 126142, 15),
    CUHK02: (1816, 7264, 10),
    "prid2011": (385, 1134, 2),
    "grid": (250, 500, 2),
    "viper": (632, 1264, 2),
    DPES: (164, 951, 8),
}
# Rank-1 and mAP on each of TARGETS, then their average. None is a source, and so no target.
TABLE_2: dict[str, Scores] = {
    MARKET: [None, (43.6, 24.3), (6.3, 5.2), (23.0, 27.1), (32.8, 37.0), (19.4, 23.1)],
    DUKE: [(56.2, 26.5), None, (5.2, 4.8), (20.4, 25.0), (31.2, 35.3), (11.5, 14.6)],
    CUHK03: [(56.9, 30.8), (33.1, 16.9), None, (14.4, 17.6), (29.9, 34.8), (21.8, 25.3)],
    AIRPORT: [(51.1, 25.3), (33.8, 17.4), (6.0, 5.4), (17.2, 20.6), (25.3, 30.5), (28.2, 32.1), (26.9, 21.9)],
    SYSU: [(65.2, 40.0), (42.9, 27.2), (8.8, 7.4), (41.5, 47.1), (37.7, 42.0), (28.5, 32.8), (37.4, 32.8)],
    MSMT: [(64.8, 36.6), (64.5, 43.3), (16.4, 14.2), (21.9, 25.8), (44.1, 48.7), (6.5, 8.9), (36.4, 29.6)],
    CUHK02: [(53.5, 24.9), (39.9, 21.5), (36.2, 31.0), (16.4, 20.4), (29.5, 34.1), (16.2, 19.3), (32.0, 25.2)],
}
GROWING_NAMES = (SYSU, f"+ {MSMT}", f"+ {AIRPORT}", f"+ {DPES} = fixed")
GROWING: list[Scores] = [
    TABLE_2[SYSU][:6],
    [(73.5, 47.3), (61.3, 39.5), (19.7, 17.8), (43.6, 48.4), (37.8, 42.4), (32.2, 37.4)],
    [(76.7, 51.5), (63.2, 42.0), (22.8, 21.1), (50.6, 55.7), (52.8, 57.2), (35.0, 39.8)],
    [(75.9, 51.9), (63.6, 42.7), (23.6, 21.4), (40.9, 46.3), (55.7, 59.8), (38.0, 42.6)],
]
# What each adds to FIXED. The one for CUHK03 leaves out CUHK02 too, which has the same scene.
LARGEST: dict[tuple[str, ...], Scores] = {
    (CUHK03, CUHK02, DUKE): [(80.5, 56.8), None, None, (46.5, 51.6), (57.2, 61.2), (39.4, 43.0)],
    (CUHK03, CUHK02, MARKET): [None, (67.4, 46.9), None, (46.9, 52.5), (59.0, 62.8), (33.4, 39.0)],
    (DUKE, MARKET): [None, None, (29.4, 27.4), (43.7, 49.4), (59.4, 63.2), (34.2, 38.8)],
    (CUHK03, CUHK02, DUKE, MARKET): [None, None, None, (43.7, 49.4), (59.5, 63.5), (34.4, 39.0)],
}
LEFT_OUT = (TARGETS[:1], TARGETS[1:2], TARGETS[2:3], TARGETS[3:])
BEST_SINGLE = [(65.2, 40.0), (64.5, 43.3), (16.4, 14.2), (41.5, 47.1), (44.1, 48.7), (28.5, 32.8)]
LEAVE_ONE_OUT = [(80.5, 56.8), (67.4, 46.9), (29.4, 27.4), (43.7, 49.4), (59.5, 63.5), (34.4, 39.0)]


def published(scores: Scores) -> dict[str, tuple[float, float]]:
    return {target: pair for target, pair in zip((*TARGETS, "average"), scores, strict=False) if pair}


def row(name: str, sources: Sequence[str], scores: Scores, targets: Sequence[str] = TARGETS) -> Row:
    targets = [target for target in targets if target not in sources]
    figures = {target: pair for target, pair in published(scores).items() if target in (*targets, "average")}
    return Row(name, {"data.train": tuple(sources)}, targets, figures)


def get_study() -> Study:
    single = [row(source, [source], scores) for source, scores in TABLE_2.items()]
    growing = [row(name, FIXED[: n + 1], GROWING[n]) for n, name in enumerate(GROWING_NAMES)]
    names = {added: " + ".join(["fixed", *added]) for added in LARGEST}
    largest = [row(names[added], FIXED + added, scores) for added, scores in LARGEST.items()]
    left_out = [
        row(names[added], FIXED + added, scores, targets)
        for (added, scores), targets in zip(LARGEST.items(), LEFT_OUT, strict=True)
    ]
    summaries = [
        Best("best single source", [row(s, [s], []) for s in TABLE_2], published(BEST_SINGLE)),
        Best("largest mixture", left_out, published(LEAVE_ONE_OUT)),
    ]
    counting = (
        "All splits are pooled, and only identities seen by several cameras are kept. The paper's figures for "
        "Market-1501, MSMT17 and PRID do not follow that rule, and 3DPeS's files give no cameras."
    )
    choosing = "The best single source is picked on each test set, as in the paper: a bound, and not a method."
    return Study(
        "Cross-domain person re-identification",
        "cross-domain",
        [
            Counts("Table 1: the datasets as sources", list(TABLE_1), TABLE_1, counting),
            Table("Table 2: a single source", TARGETS, single, "The paper probably used trapezoid AP.", average=True),
            Table("Table 3: growing mixtures of sources", TARGETS, [*growing, *largest, *summaries], choosing),
            Table("The fixed split", TARGETS, [row(" + ".join(FIXED), FIXED, GROWING[-1])]),
            Table("The leave-one-out splits", TARGETS, left_out),
            Table("Figure 4: a growing source", TARGETS, [*growing, largest[0]], plot=True),
            DomainMap("Figure 3: the domains", list(TABLE_1), note="Under the backbone's pretrained weights."),
        ],
    )
