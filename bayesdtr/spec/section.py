"""The base of every table in a spec, and plain words for what does not fit one.

A section checks only keys and kinds of value. Defaults and ranges belong to the Python objects,
which get just the keys that were given.
"""

import reprlib
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    PlainValidator,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from bayesdtr.runtime.errors import InputError, is_number, suggest

_MOST_PROBLEMS_SHOWN = 5
_SHAPES = {str: "<text>", list: "<list>", dict: "<table>", int: "<number>", float: "<number>"}
_EXPECTED = {
    "string_type": "text, in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}

# Marks for the alternatives of a union with `either`.
TEXT, LIST, TABLE, NUMBER = (Tag(_SHAPES[kind]) for kind in (str, list, dict, int))


def either(expected: str) -> Discriminator:
    """Pick a union's alternative by the value's TOML type, so that a mistake gets one message."""
    return Discriminator(
        lambda value: _SHAPES.get(type(value)),
        custom_error_type="shape",
        custom_error_message=expected,
    )


def _as_written(number: Any) -> Any:
    """A validator that, unlike pydantic's `float`, leaves whole numbers whole."""
    if not is_number(number):
        raise ValueError(f"Expected a finite number; got {reprlib.repr(number)}.")
    return number


# Text that meets a table's labels, whose accents the reader composes.
type Words = Annotated[str, AfterValidator(partial(unicodedata.normalize, "NFC"))]
type Number = Annotated[float, PlainValidator(_as_written)]
type Numbers = Annotated[
    Annotated[Number, NUMBER] | Annotated[list[Number], LIST], either("a number or a list of them")
]


class UnknownKey(ValueError):
    def __init__(self, key: str, section: type["Section"]) -> None:
        self.key, self.section = key, section


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)

    # The key that a bare value stands for, as `bootstrap = 500` does for `replicates`.
    shorthand: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return cls.expand(given)
        if cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise UnknownKey(key, cls)
        return given

    @classmethod
    def expand(cls, value: Any) -> Any:
        """The table that a bare value stands for."""
        return value if cls.shorthand is None else {cls.shorthand: value}

    @classmethod
    def read(cls, content: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problems = error.errors()[:_MOST_PROBLEMS_SHOWN]
            raise InputError("\n".join(_explain(problem, cls) for problem in problems)) from None

    def given(self, *keys: str, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """What the spec sets: of `keys`, or of all."""
        return {
            key: value
            for key, value in self
            if key in self.model_fields_set and key not in without and (key in keys or not keys)
        }

    def require_one_of(self, *keys: str) -> None:
        if len(found := self.given(*keys)) != 1:
            raise InputError(f"Give one of {' or '.join(keys)}; got {list(found) or 'none'}.")

    def refuse_all_but(self, keys: Iterable[str], owner: str) -> None:
        """A setting that is ignored in silence would seem to have been obeyed."""
        if unused := list(self.given(without=tuple(keys))):
            raise InputError(f"{unused[0]} does not apply to {owner}. Remove it.")


def _explain(problem: ErrorDetails, root: type[Section]) -> str:
    path = [part for part in problem["loc"] if part not in _SHAPES.values()]
    cause = problem.get("ctx", {}).get("error")
    if problem["type"] == "missing":
        message = f"The key {path.pop()!r} is missing. Add it."
    elif isinstance(cause, UnknownKey):
        message = f"The key {reprlib.repr(cause.key)} is not known here. {_advise(cause, root)}"
    elif cause is not None:
        message = str(cause)
    else:
        expected = _EXPECTED.get(problem["type"], problem["msg"])
        message = f"Expected {expected}; got {reprlib.repr(problem['input'])}."
        if problem["type"] == "list_type" and isinstance(problem["input"], dict):
            message += f" Head each of its tables with double brackets: [[{_place(path)}]]."
    return f"{_place(path)}: {message}" if path else message


def _place(path: list[str | int]) -> str:
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path]
    return "".join(parts).removeprefix(".")


def _advise(unknown: UnknownKey, root: type[Section]) -> str:
    if unknown.key in root.model_fields:
        return "It belongs at the top of the file, above the first [table]."
    for name, field in root.model_fields.items():
        if any(unknown.key in section.model_fields for section in _sections(field.annotation)):
            return f"It belongs in the table {name!r}."
    return suggest(unknown.key, unknown.section.model_fields)


def _sections(annotation: Any) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)
