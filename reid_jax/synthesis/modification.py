"""The warehouse paper's "modified" preprocessing."""

import dataclasses

from PIL import Image, ImageFilter, ImageOps


@dataclasses.dataclass(frozen=True)
class Modification:
    """Crops images to one aspect ratio, and blurs them. The paper gives no values, so these are ours.

    Stretching would do nothing, since a network stretches every image to its own shape.

    Attributes:
        ratio: Of width to height.
        blur: The Gaussian's standard deviation, as a fraction of the height.
    """

    ratio: float = 1.7
    blur: float = 0.01
    height: int = 384

    def __call__(self, image: Image.Image) -> Image.Image:
        shaped = ImageOps.fit(image, (round(self.height * self.ratio), self.height), Image.Resampling.BILINEAR)
        return shaped.filter(ImageFilter.GaussianBlur(self.blur * self.height))
