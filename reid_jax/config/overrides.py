"""Changing a config by dotted keys, and comparing two."""

import ast
import contextlib
import difflib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from reid_jax.errors import ReidError, unknown
from reid_jax.utils.user_code import is_reference, split

OPEN_SECTIONS = ("loss.custom.options.", "method.options.", "model.options.")  # Their keys are not fixed.
NUMBER_LISTS = ("schedule.milestones", "model.modality_weights")


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def override(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Sets dotted keys. Text is read as the type of the setting, as it comes from a command line."""
    current = flatten(config)
    for key, value in values.items():
        if key.startswith(OPEN_SECTIONS) and config.task == "reid":
            owner, _, name = key.partition(".options.")
            with config.unlocked(), config.ignore_type():
                config[owner].options[name] = literal(value)
                if owner == "model" and value in ("none", None):  # So that a recipe can go to another backbone.
                    del config.model.options[name]
            continue
        if key not in current:
            # The right name in the wrong section is as common as a typo.
            leaves = {known.rpartition(".")[2]: known for known in current}
            leaf = difflib.get_close_matches(key.rpartition(".")[2], leaves, n=1, cutoff=0.8)
            if leaf and not difflib.get_close_matches(key, current, cutoff=0.85):
                raise ReidError(f"Unknown config key '{key}'. Did you mean '{leaves[leaf[0]]}'?")
            raise unknown("config key", key, current)
        if key == "task" and value != current[key]:
            raise ReidError(f"This is a {current[key]} config, and its task cannot change. Start from another recipe.")
        kind = type(current[key])
        if isinstance(value, Path):
            value = (str(value),) if kind is tuple else str(value)
        try:
            parsed = _parse(value, kind, key in NUMBER_LISTS) if isinstance(value, str) else value
            if parsed is None:
                raise TypeError
            config.update_from_flattened_dict({key: parsed})
        except (TypeError, ValueError, SyntaxError) as error:
            raise ReidError(
                f"{key} must be {'numbers, like 1,2' if key in NUMBER_LISTS else _KINDS[kind]}, not {value!r}."
            ) from error


_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a list, like a,b",
}


def literal(value: Any) -> Any:
    """Text as the Python value that it spells, if it spells one."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    return value


def _parse(text: str, kind: type, of_numbers: bool) -> Any:
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError(text)
        return text.lower() in ("true", "1")
    if kind is not tuple:
        return kind(text)
    if text.startswith(("(", "[")):
        parsed = ast.literal_eval(text)
        return tuple(parsed) if isinstance(parsed, list | tuple) else (parsed,)
    items = tuple(item for item in map(str.strip, text.split(",")) if item)
    return tuple(map(ast.literal_eval, items)) if of_numbers else items


def differences(before: ConfigDict, after: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each dotted key that differs."""

    def comparable(config: ConfigDict) -> dict[str, Any]:
        # A user's file may move, so only the NAME of FILE.py:NAME counts.
        return {key: split(value)[1] if is_reference(value) else value for key, value in flatten(config).items()}

    old, new = comparable(before), comparable(after)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def replace_data(config: ConfigDict, datasets: Sequence[str], overridden: Collection[str]) -> None:
    """What --data does, given the keys that will be overridden next."""
    config.data.train = tuple(datasets)
    if "test" in config.data:
        config.data.test = ()
    if "pool_splits" in config.data:
        config.data.pool_splits &= "data.test" in overridden  # Pooling would leave nothing to test on.
    if "source" in config.data and len(datasets) > 1:
        config.data.update(source="", target="")
