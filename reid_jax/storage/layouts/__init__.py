"""Other codebases' checkpoints. Each file here `recognises` one layout, and can `read` it as its test script would."""

from reid_jax.errors import ReidError
from reid_jax.storage.layouts import fast_reid, layumi, strong_baseline, torchreid, transreid
from reid_jax.storage.layouts.reading import Reading, Source

LAYOUTS = (fast_reid, transreid, strong_baseline, layumi, torchreid)


def recognise(source: Source) -> Reading | None:
    """None for a file that no ReID codebase wrote."""
    for layout in LAYOUTS:
        if layout.recognises(source):
            try:
                return layout.read(source)
            except (KeyError, IndexError, ValueError) as error:
                codebase = layout.__name__.rpartition(".")[2].replace("_", "-")
                raise ReidError(
                    f"{source.path} looks like {codebase}'s, but has other layers or settings: {error}"
                ) from error
    return None
