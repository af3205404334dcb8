"""What a `Dataset` shows in a notebook."""

import html
from dataclasses import dataclass

from shardsmith.pictures import svg
from shardsmith.pictures.scene import Scene
from shardsmith.strings.text import counted, printable
from shardsmith.versions.summary import Summary

SIDE = 640
_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Picture:
    """A notebook shows it, if it is the last value of a cell or is given to `display`."""

    scene: Scene

    def __repr__(self) -> str:
        return f"<Picture {self.scene.description}>"

    def _repr_html_(self) -> str:
        width = SIDE * self.scene.size[0] / max(self.scene.size)
        chips = "".join(
            f' <span style="background:{colour};color:#10141a;padding:0 6px;border-radius:8px">{_text(name)}</span>'
            for name, colour in self.scene.classes.items()
        )
        caption = f"<code>{_text(self.scene.sample_id)}</code> in {_text(self.scene.split)}{chips}"
        caption += "".join(f"<br>{_text(text)}" for text in self.scene.texts)
        return f'<div style="max-width:{width:.0f}px">{svg.drawn(self.scene, SIDE)}</div><p>{caption}</p>'


def summary_html(summary: Summary) -> str:
    def row(name: str, cells: list[str], tag: str = "td") -> str:
        return f"<tr><th>{_text(name)}</th>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"

    rows = [row("", list(summary.splits), "th"), row("records", [f"{count:,}" for count in summary.splits.values()])]
    rows += [
        row(one.name, [f"{one.objects.get(split, 0):,}" for split in summary.splits])
        for one in summary.classes[:_CLASSES_SHOWN]
    ]
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.samples.items() if count)
    facts = (
        f"{summary.task}, version {summary.version}, {counted(len(summary.classes), 'class', 'classes')}; {statuses}"
    )
    more = f"<p>The table has the first {_CLASSES_SHOWN} classes.</p>" * (len(summary.classes) > _CLASSES_SHOWN)
    return f"<p><b>{_text(summary.name or '')}</b>: {_text(facts)}</p><table>{''.join(rows)}</table>{more}"


def _text(text: str) -> str:
    return html.escape(printable(text)).replace("$", "<span>$</span>")  # A notebook takes two `$` for a formula.
