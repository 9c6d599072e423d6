"""The parts of a document. They hold plain text, which only the templates turn into HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2


@dataclass(frozen=True)
class Paragraph:
    text: str
    role: str = ""  # "lead" for the finding itself, "aside" for small print


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    title: str = ""
    role: str = ""  # "answer" or "attention"


@dataclass(frozen=True)
class Facts:
    entries: Mapping[str, str]
    title: str = ""


@dataclass(frozen=True)
class Table:
    """Each row starts with its own heading."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    inches: float  # its width
    title: str
    caption: str


type Block = Paragraph | Bullets | Facts | Table | Picture


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Mapping[str, Sequence[Block]]


def attention(notices: Sequence[str]) -> list[Block]:
    return [Bullets(notices, "Needs attention", "attention")] if notices else []


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates


def render(template: str, **content: Any) -> str:
    return _templates().get_template(template).render(content)


def display(blocks: Sequence[Block]) -> str:
    """The HTML that a notebook shows."""
    return render("notebook.html", blocks=blocks)
