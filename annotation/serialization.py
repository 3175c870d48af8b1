"""Conversion between typed values and JSON values, driven by type annotations."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeAliasType, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from .errors import FileError

type _Decoder = Callable[[Any, str], Any]
"""Takes a JSON value and its name for error messages."""

_DESCRIPTIONS = {str: "a string", int: "an integer", float: "a finite number", bool: "true or false"}


def encode_value(value: Any, *, keep_arrays: bool = False) -> Any:
    """Return the JSON value of dataclasses, enumerations, dates, mappings and sequences, nested in any way."""
    if isinstance(value, Enum):
        return value.value
    if value is None or type(value) in _DESCRIPTIONS or (keep_arrays and isinstance(value, np.ndarray)):
        return value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: encode_value(item, keep_arrays=keep_arrays) for key, item in value.items()}
    return [encode_value(item, keep_arrays=keep_arrays) for item in value]


def decode_value(value_type: Any, value: Any, name: str) -> Any:
    """Invert `encode_value`. Unknown keys are ignored. Raises ValueError, which names the invalid part of `name`."""
    return _create_decoder(value_type)(value, name)


def decode_file_value[T](value_type: type[T], value: Any, name: str, path: Path) -> T:
    """Like `decode_value`, but raise FileError for the file `path` that holds `value`."""
    try:
        return cast(T, decode_value(value_type, value, name))
    except ValueError as error:
        raise FileError(path, str(error)) from error


def _create_error(name: str, value: object, expectation: str) -> ValueError:
    return ValueError(f"`{name}` is {value!r:.80}; expected {expectation}")


@cache
def _create_decoder(value_type: Any) -> _Decoder:
    origin, arguments = get_origin(value_type), get_args(value_type)
    if isinstance(value_type, TypeAliasType):
        return _create_decoder(value_type.__value__)
    if value_type is Any or origin in (np.ndarray, NDArray):
        return lambda value, _: value
    if origin in (Union, UnionType):
        [decode] = [_create_decoder(argument) for argument in arguments if argument is not NoneType]
        return lambda value, name: None if value is None else decode(value, name)
    if origin in (Mapping, dict):
        return _create_mapping_decoder(_create_decoder(arguments[1]))
    if origin is not None:
        return _create_sequence_decoder(origin, arguments)
    if is_dataclass(value_type):
        return _create_dataclass_decoder(value_type)
    return _create_scalar_decoder(value_type)


def _create_scalar_decoder(value_type: Any) -> _Decoder:
    def decode_scalar(value: Any, name: str) -> Any:
        try:
            if value_type in (date, datetime):
                return value_type.fromisoformat(value)
            if value_type in (int, float):
                if type(value) in (int, float) and math.isfinite(value) and value_type(value) == value:
                    return value_type(value)
            elif type(value) is value_type or issubclass(value_type, Enum):
                return value_type(value)
        except (OverflowError, TypeError, ValueError):
            pass
        if issubclass(value_type, Enum):
            raise _create_error(name, value, "one of " + ", ".join(repr(member.value) for member in value_type))
        raise _create_error(name, value, _DESCRIPTIONS.get(value_type, "an ISO 8601 date"))

    return decode_scalar


def _create_mapping_decoder(decode_item: _Decoder) -> _Decoder:
    def decode_mapping(value: Any, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise _create_error(name, value, "an object")
        return {key: decode_item(item, f"{name}.{key}") for key, item in value.items()}

    return decode_mapping


def _create_sequence_decoder(container_type: Any, arguments: tuple[Any, ...]) -> _Decoder:
    decoders = [_create_decoder(argument) for argument in arguments if argument is not Ellipsis]
    has_fixed_length = container_type is tuple and Ellipsis not in arguments

    def decode_sequence(value: Any, name: str) -> Any:
        if not isinstance(value, list) or (has_fixed_length and len(value) != len(decoders)):
            raise _create_error(name, value, f"a list of {len(decoders)} values" if has_fixed_length else "a list")
        return container_type(
            decoders[index % len(decoders)](item, f"{name}[{index}]") for index, item in enumerate(value)
        )

    return decode_sequence


def _create_dataclass_decoder(value_type: Any) -> _Decoder:
    hints = get_type_hints(value_type)
    decoders = {field.name: _create_decoder(hints[field.name]) for field in fields(value_type)}
    required_keys = {field.name for field in fields(value_type) if field.default is field.default_factory is MISSING}

    def decode_dataclass(value: Any, name: str) -> Any:
        if not isinstance(value, dict) or not required_keys <= value.keys():
            raise _create_error(name, value, f"an object with the keys {sorted(required_keys)}")
        values = {key: decode(value[key], f"{name}.{key}") for key, decode in decoders.items() if key in value}
        try:
            return value_type(**values)
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from error

    return decode_dataclass
