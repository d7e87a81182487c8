"""The base class of validated settings, whose errors name the offending key."""

import difflib
import tomllib
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lgflight.core.errors import LgflightError
from lgflight.core.files import read_text

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Vector = tuple[float, float, float]

MAX_TOML_SIZE_MB = 1
_MAX_DOTS_PER_LINE = 200  # tomllib's run time is quadratic in the depth of a dotted key
_MIN_TYPO_SIMILARITY = 0.8  # difflib's ratio between a key and a likely misspelling of it


class Schema(BaseModel):
    """An immutable table of finite values. Keys and enumerated values are case-insensitive."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_table(cls, table: Any) -> Any:
        """Normalise letter case; reject unknown keys, duplicate keys and booleans as numbers."""
        if not isinstance(table, dict):
            return table
        normalized = {normalize_key(key): value for key, value in table.items()}
        if len(normalized) < len(table):
            raise ValueError("a key is given twice, in different letter case")
        for key, value in normalized.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {cls._suggest_correction(key)}")
            annotation = cls.model_fields[key].annotation
            if isinstance(value, bool) and annotation is not bool:
                raise ValueError(f"{key}: true or false is not a number")
            if _is_enumerated(annotation):
                normalized[key] = _normalize_enumerated_value(value)
        return normalized

    @classmethod
    def _suggest_correction(cls, unknown_key: str) -> str:
        paths_by_key = {path.rpartition(".")[2]: path for path in cls.iter_key_paths()}
        if unknown_key in paths_by_key:
            return f"it belongs in [{paths_by_key[unknown_key].rpartition('.')[0]}]"
        (closest_key,) = difflib.get_close_matches(unknown_key, cls.model_fields, n=1, cutoff=0)
        if difflib.SequenceMatcher(None, unknown_key, closest_key).ratio() < _MIN_TYPO_SIMILARITY:
            return f"is it in the wrong table, or did you mean {closest_key!r}?"
        return f"did you mean {closest_key!r}?"

    @classmethod
    def iter_key_paths(cls) -> Iterator[str]:
        """Yield the dotted path of every key, such as `lidar.rings`."""
        for name, field in cls.model_fields.items():
            field_type = (get_args(field.annotation) or [field.annotation])[0]  # unwraps `X | None`
            if isinstance(field_type, type) and issubclass(field_type, Schema):
                yield from (f"{name}.{path}" for path in field_type.iter_key_paths())
            else:
                yield name

    @classmethod
    def parse(cls, table: object, source: object) -> Self:
        """Validate `table`. `source` names its origin in the error message."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            first_error = error.errors()[0]
            key_path = ".".join(map(str, first_error["loc"]))
            cause = first_error["msg"].removeprefix("Value error, ")
            raise LgflightError(": ".join(filter(None, (str(source), key_path, cause)))) from None

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        return cls.parse(read_toml(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. Raise if it is empty, invalid, or over a size limit."""
    text = read_text(path, MAX_TOML_SIZE_MB)
    if any(line.count(".") > _MAX_DOTS_PER_LINE for line in text.split("\n")):
        raise LgflightError(
            f"{path}: a line has more than the limit of {_MAX_DOTS_PER_LINE} dots; split it"
        )
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise LgflightError(f"{path}: not valid TOML: {error}") from None
    if not table:
        raise LgflightError(f"{path}: contains no settings")
    return table


def normalize_key(key: str) -> str:
    """Return `key` as a `Schema` compares it: stripped, and in lower case."""
    return key.strip().lower()


def _is_enumerated(annotation: Any) -> bool:
    """Return whether `annotation` is a Literal or a StrEnum, or a tuple of either."""
    if get_origin(annotation) is tuple:
        return _is_enumerated(get_args(annotation)[0])
    is_string_enum = isinstance(annotation, type) and issubclass(annotation, StrEnum)
    return is_string_enum or get_origin(annotation) is Literal


def _normalize_enumerated_value(value: Any) -> Any:
    if isinstance(value, list):
        return [normalize_key(item) if isinstance(item, str) else item for item in value]
    return normalize_key(value) if isinstance(value, str) else value
