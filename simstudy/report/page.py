"""A self-contained HTML page: no scripts, and nothing fetched."""

import base64
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader

from simstudy.report.formats import to_html
from simstudy.report.table import Table
from simstudy.report.text import Words, text


@dataclass(frozen=True)
class Picture:
    png: Path
    caption: Words


@dataclass(frozen=True)
class Code:
    source: str


@dataclass(frozen=True)
class Folded:
    """Blocks that the reader opens with a click."""

    title: Words
    blocks: Sequence[Block]


Block = Words | Table | Picture | Code | Folded | None


def write_page(path: Path, title: str, sections: Mapping[str, Sequence[Block]]) -> None:
    """Write the sections under their headings. Text is a paragraph; a section with no blocks is left out."""
    bodies = {heading: _render_all(blocks) for heading, blocks in sections.items() if any(blocks)}
    template = Environment(loader=PackageLoader("simstudy.report", "."), autoescape=True).get_template(
        "page.html"
    )
    path.write_text(template.render(title=title, sections=bodies), encoding="utf-8")


def _render_all(blocks: Sequence[Block]) -> str:
    return "\n".join(map(_render, blocks))


def _render(block: Block) -> str:
    match block:
        case None:
            return ""
        case Table():
            return f'<div class="table">{to_html(block)}</div>'
        case Picture(png, caption):
            data, words = base64.b64encode(png.read_bytes()).decode(), text(caption)
            image = f'<img alt="{html.escape(words.plain)}" src="data:image/png;base64,{data}">'
            return f"<figure>{image}<figcaption>{words.html}</figcaption></figure>"
        case Code(source):
            return f"<pre>{html.escape(source)}</pre>"
        case Folded(title, blocks):
            return f"<details><summary>{text(title).html}</summary>{_render_all(blocks)}</details>"
    return f"<p>{text(block).html}</p>"
