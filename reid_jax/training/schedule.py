"""The learning rate. It is computed on the host, so changing a schedule compiles nothing."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Linear warm-up, times a decay: "cosine", to `floor` after the warm-up and any `steady_epochs`; "steps", by
    `factor` at each milestone; or "linear", to zero after `steady_epochs`."""

    learning_rate: float
    epochs: int
    warmup_epochs: int = 0
    warmup_start: float = 0.01
    decay: str = "cosine"
    milestones: tuple[int, ...] = ()
    factor: float = 0.1
    steady_epochs: int = 0
    floor: float = 0.0

    def __call__(self, epoch: float) -> float:
        if self.decay == "steps":
            epoch = math.floor(epoch)
            decay = self.factor ** sum(epoch >= milestone for milestone in self.milestones)
        elif self.decay == "linear":
            decay = 1 - max(epoch - self.steady_epochs, 0) / max(self.epochs - self.steady_epochs, 1)
        else:
            start = max(self.warmup_epochs, self.steady_epochs)
            progress = max(epoch - start, 0) / max(self.epochs - start, 1)
            decay = self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
        warmth = min(epoch / self.warmup_epochs, 1) if self.warmup_epochs else 1
        return self.learning_rate * decay * (self.warmup_start + (1 - self.warmup_start) * warmth)
