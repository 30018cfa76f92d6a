"""What makes a folder a model: a description, the identities it has learnt, and checkpoints."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax.arrays import Tree
from reid_jax.data.leaks import TrainedOn
from reid_jax.errors import ReidError, some_of
from reid_jax.models.network import Architecture, Preprocessing, option_pairs
from reid_jax.storage import checkpoints, migrations
from reid_jax.utils import files, user_code

FORMAT_VERSION = 4
BACKBONE_FILE, CALIBRATION_FILE = "backbone.py", "calibration.json"


def read_versioned(path: Path) -> dict[str, Any]:
    document = files.read_json(path)
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise ReidError(f"{path} was not written by reid-jax. Choose another folder.")
    if version > FORMAT_VERSION:
        raise ReidError(f"{path} has format version {version}, from a newer reid-jax. Upgrade to read it.")
    return document


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def describe(
        self,
        architecture: Architecture,
        preprocessing: Preprocessing,
        labels: Sequence[Mapping[str, Any]],
        trained_on: TrainedOn,
        source_paths: Mapping[str, str] | None = None,
    ) -> None:
        """Writes the files that describe a re-identification model.

        `labels` has a `source` and its `identities` for each source, in the classifier's order.
        """
        if user_code.is_reference(architecture.backbone):
            source, name = user_code.split(architecture.backbone)
            with files.replacing(self.path / BACKBONE_FILE) as file:
                file.write(source.read_bytes())
            architecture = dataclasses.replace(architecture, backbone=f"{BACKBONE_FILE}:{name}")
        self.describe_as(
            "reid",
            trained_on,
            architecture=vars(architecture),
            preprocessing=vars(preprocessing),
            labels=labels,
            sources=source_paths or {},
        )

    def describe_as(self, task: str, trained_on: TrainedOn, **sections: Any) -> None:
        trained_on.save(self.path / "trained_on.npz")
        files.write_json(self.path / "model.json", {"format_version": FORMAT_VERSION, "task": task, **sections})

    def architecture(self) -> Architecture:
        settings = migrations.current_architecture(self.section("architecture"))
        if reference := self._own_backbone(settings):
            settings["backbone"] = user_code.trusted(reference, self.path)
        settings["options"] = option_pairs(dict(settings.get("options", ())))
        return Architecture(**settings)

    def trust(self) -> None:
        if not (reference := self._own_backbone(self.section("architecture"))):
            raise ReidError(f"{self.path} has no code of its own, and needs no trust.")
        user_code.trust(reference)

    def _own_backbone(self, architecture: Mapping[str, Any]) -> str | None:
        name = architecture["backbone"]
        return f"{self.path / BACKBONE_FILE}:{user_code.split(name)[1]}" if user_code.is_reference(name) else None

    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.section("preprocessing"))

    def source_paths(self) -> dict[str, str]:
        return self.section("sources")

    def trained_on(self) -> TrainedOn:
        return TrainedOn.load(self.path / "trained_on.npz")

    def calibrations(self) -> dict[str, Any]:
        """The stored calibrations, by the identifier of the weights that each was made with."""
        path = self.path / CALIBRATION_FILE
        return read_versioned(path)["by_model"] if path.exists() else {}

    def steps(self) -> list[int]:
        self._description()
        if steps := checkpoints.saved_steps(self.checkpoints):
            return steps
        raise ReidError(f"{self.path} has no checkpoint yet. Let it train for longer.")

    def selected_step(self) -> int:
        self.steps()
        return checkpoints.read_progress(self.checkpoints).selected_step

    def variables(self, step: int) -> Tree:
        if step not in self.steps():
            raise ReidError(f"{self.path} has no step {step}. It has kept {some_of(self.steps(), 20)}.")
        return checkpoints.read_variables(self.checkpoints, step)

    def section(self, name: str, task: str = "reid") -> dict[str, Any]:
        """Part of the description of a model that must be for `task`."""
        description = self._description()
        found = description.get("task", "reid")
        if found != task:
            raise ReidError(f"{self.path} holds a {found} model, and this needs a {task} model.")
        stored = description.get(name, {})
        return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}

    def _description(self) -> dict[str, Any]:
        if not (self.path / "model.json").is_file():
            raise ReidError(f"{self.path} is not a model. Give a folder that `reid train` or `reid import` made.")
        return read_versioned(self.path / "model.json")


def split_step(model: str | Path) -> tuple[str, int | None]:
    """Splits FOLDER@STEP into its parts. A plain FOLDER has the step None."""
    name, _, step = str(model).rpartition("@")
    if name and step.isdecimal() and not Path(model).exists():
        return name, int(step)
    return str(model), None


def find_checkpoint(model: str | Path, step: int | None = None) -> tuple[ModelFolder, int]:
    """The folder, and the step to load: `step`, or else that of FOLDER@STEP, or else the folder's selected one."""
    name, named_step = split_step(model)
    folder = ModelFolder(Path(name).expanduser())
    if step is None:
        step = folder.selected_step() if named_step is None else named_step
    return folder, step
