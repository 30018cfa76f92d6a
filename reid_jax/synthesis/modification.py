"""The warehouse paper's "modified" preprocessing."""

import dataclasses

from PIL import Image, ImageFilter, ImageOps


@dataclasses.dataclass(frozen=True)
class Modification:
    """Brings images to one aspect ratio and height, and blurs them. The paper gives no values, so these are ours.

    Attributes:
        ratio: Of width to height.
        blur: The Gaussian's standard deviation, as a fraction of the height.
        crop: Cut the middle out of an image of another shape, and do not stretch it.
    """

    ratio: float = 1.7
    blur: float = 0.01
    crop: bool = False
    height: int = 384

    def __call__(self, image: Image.Image) -> Image.Image:
        size, bilinear = (round(self.height * self.ratio), self.height), Image.Resampling.BILINEAR
        shaped = ImageOps.fit(image, size, bilinear) if self.crop else image.resize(size, bilinear)
        return shaped.filter(ImageFilter.GaussianBlur(self.blur * self.height))
