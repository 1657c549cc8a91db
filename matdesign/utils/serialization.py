"""Conversion between fitted objects and their stored state: JSON values and NumPy arrays.

A dataclass or NamedTuple declares its keys with `stored_as`, so no Python identifier is part of the stored format.
A type that needs more than one key for each field registers a codec. Any other class cannot be stored.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel

State = dict[str, Any]  # JSON values and NumPy arrays
Instance = TypeVar("Instance")
Class = TypeVar("Class", bound=type)

DEVICE = "<device>"  # the key of a field that is not stored, and is restored as the device to load onto
CODECS: dict[Any, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {}  # see register_codec
STORED_KEYS: dict[type, tuple[str | None, ...]] = {}


def stored_as(*keys: str | None) -> Callable[[Class], Class]:
    """Return a class decorator that declares the key under which each field is serialized, in field order.

    A field whose key is None is not stored, and is restored as its default. Changing a key changes the stored format.
    """

    def register_serialization_keys(cls: Class) -> Class:
        STORED_KEYS[cls] = keys
        return cls

    return register_serialization_keys


def register_codec(value_type: Any, encode: Callable[[Any], Any], decode: Callable[[Any, Any], Any]) -> None:
    """Register the functions `encode(value)` and `decode(state, device)` that serialize a class or union type."""
    CODECS[value_type] = encode, decode


@cache
def _get_stored_fields(cls: Any) -> dict[str, tuple[str, Any]]:
    """Return the serialization key and the type annotation of each serialized field of `cls`, by field name."""
    keys = next((STORED_KEYS[base] for base in cls.__mro__ if base in STORED_KEYS), None)
    if keys is None:
        raise TypeError(f"{cls.__name__} cannot be stored: declare its keys with @stored_as.")
    names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields
    if len(keys) != len(names):
        raise TypeError(f"{cls.__name__} has {len(names)} fields, but @stored_as declares {len(keys)} keys.")
    annotations = get_type_hints(cls)
    return {name: (key, annotations[name]) for name, key in zip(names, keys, strict=True) if key}


def serialize_fields(instance: Any) -> State:
    """Serialize an object's fields to a dict under their `stored_as` keys, ignoring any custom codec of its class."""
    stored_fields = _get_stored_fields(instance.__class__).items()
    return {key: serialize(getattr(instance, name)) for name, (key, _) in stored_fields if key != DEVICE}


def deserialize_fields(cls: type[Instance], state: State, device: Any = None) -> Instance:
    """Build a `cls` from a dict of serialized fields. An absent key takes its default; an unknown is a ValueError."""
    stored_fields = _get_stored_fields(cls)  # type: ignore[arg-type]
    if unknown_keys := state.keys() - {key for key, _ in stored_fields.values()}:
        raise ValueError(f"The state of {cls.__name__} has unknown keys: {sorted(unknown_keys)}.")
    arguments = {
        name: device if key == DEVICE else deserialize(annotation, state[key], device)
        for name, (key, annotation) in stored_fields.items()
        if key == DEVICE or key in state
    }
    return cls(**arguments)


def serialize(value: Any) -> Any:
    """Return `value` as nested dictionaries and lists of JSON values and arrays. Arrays are not copied."""
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    for value_type, (encode, _) in CODECS.items():
        if isinstance(value, value_type):
            return encode(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: serialize(item) for key, item in value.items()}
    if type(value) in (list, tuple):  # not a NamedTuple
        return list(map(serialize, value))
    return serialize_fields(value)


def deserialize(annotation: Any, state: Any, device: Any = None) -> Any:
    """Rebuild a value of the type `annotation` from its serialized `state`, with its tensors on `device`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if state is None:
        return None
    if annotation in CODECS:
        _, decode = CODECS[annotation]
        return decode(state, device)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return deserialize(arguments[0], state, device)
    if origin in (dict, Mapping):
        return {key: deserialize(arguments[1], item, device) for key, item in state.items()}
    if origin is tuple and arguments[-1] is not Ellipsis:
        return tuple(deserialize(item_type, item, device) for item_type, item in zip(arguments, state, strict=True))
    if origin in (list, tuple, Sequence):
        items = [deserialize(arguments[0], item, device) for item in state]
        return tuple(items) if origin is tuple else items
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation.model_validate(state)
    if isinstance(annotation, type) and not STORED_KEYS.keys().isdisjoint(annotation.__mro__):
        return deserialize_fields(annotation, state, device)
    return state
