"""A dataset that is drawn here, so that the example needs no files. Yours would read some."""

from functools import partial
from pathlib import Path

import numpy as np

from tfds_builders import ReidBuilder
from tfds_builders.pedestrians import Body, Domain, Outfit, photograph
from tfds_builders.schema import Example, Listing

NIGHT = Domain(light=(0.5, 0.5, 0.7), noise=8.0)


class NightShift(ReidBuilder):
    def list_examples(self, root: Path) -> Listing:
        examples = []
        for person in range(60):
            rng = np.random.default_rng(person)
            look = Body.random(rng), Outfit.random(rng)
            for camera, view in enumerate(["front", "side", "back"] * 2):
                read = partial(photograph, *look, view, NIGHT, np.ones(3), (64, 32), [person, camera], 0)
                examples.append(Example(read, f"{person}_{camera}.jpg", identity=str(person), camera=camera))
        return {"train": examples}
