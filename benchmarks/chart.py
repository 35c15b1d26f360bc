"""Render the training suite's records as an SVG bar chart for light and dark backgrounds."""

from collections.abc import Iterator
from html import escape

from benchmarks.context import WORKER_COUNT
from benchmarks.suites import Record

_TITLES = {
    "sg-ns": "Skip-gram, negative sampling",
    "sg-hs": "Skip-gram, hierarchical softmax",
    "cbow-ns": "CBOW, negative sampling",
    "cbow-hs": "CBOW, hierarchical softmax",
}
_GRAY = "#747d88"
_BLUE = "#2f7fe0"
# Dimensions in pixels.
_PANEL_WIDTH = 380
_LABEL_WIDTH = 90
_MAX_BAR_WIDTH = 170
_ROW_HEIGHT = 20


def render_chart(records: list[Record]) -> str:
    """Render one panel per mode, in two columns with a common scale."""
    records = [record for record in records if record["status"] != "failed"]
    pixels_per_second = _MAX_BAR_WIDTH / max(record["seconds"] for record in records)
    first = records[0]
    caption = (
        f"Time to train on {first['token_count'] / 1e6:.2g}M tokens of Wikipedia: "
        f"{first['vector_size']} dimensions, {first['epochs']} epochs, {WORKER_COUNT} threads."
    )
    if any(record["status"] == "timeout" for record in records):
        caption += " Dashed: timed out."
    panels = [[record for record in records if record["mode"] == mode] for mode in _TITLES]
    panels = [panel for panel in panels if panel]
    elements = []
    y = 16
    for start in range(0, len(panels), 2):
        row_panels = panels[start : start + 2]
        for column, panel in enumerate(row_panels):
            elements += _render_panel(2 + column * _PANEL_WIDTH, y, panel, pixels_per_second)
        y += _ROW_HEIGHT * max(map(len, row_panels)) + 34
    elements.append(_render_text(2, y - 2, caption, ' font-size="12"'))
    width = 2 * _PANEL_WIDTH
    height = y + 6
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica,Arial,sans-serif" font-size="13" '
        f'fill="{_GRAY}" role="img"><title>{escape(caption)}</title>'
    )
    return "\n".join([header, *elements, "</svg>\n"])


def _render_panel(x: int, y: int, records: list[Record], pixels_per_second: float) -> Iterator[str]:
    yield _render_text(x, y, _TITLES[records[0]["mode"]], ' font-weight="600"')
    for record in sorted(records, key=lambda record: record["seconds"]):
        y += _ROW_HEIGHT
        seconds = record["seconds"]
        label = f"{seconds:.1f} s" if seconds < 20 else f"{seconds:.0f} s"
        text_style = ""
        bar_style = 'opacity=".6"'
        if record["trainer"] == "growvec":
            text_style = f' fill="{_BLUE}" font-weight="600"'
            bar_style = f'fill="{_BLUE}"'
        else:
            label += f" ({record['time_ratio']:.1f}\N{MULTIPLICATION SIGN})"
        if record["status"] == "timeout":
            label = f"> {label}"
            bar_style = f'fill="none" stroke="{_GRAY}" stroke-dasharray="3 2"'
        bar_x = x + _LABEL_WIDTH
        width = max(seconds * pixels_per_second, 1)
        yield _render_text(x, y, record["trainer"], text_style)
        yield f'<rect x="{bar_x}" y="{y - 11}" width="{width:.1f}" height="13" rx="2" {bar_style}/>'
        yield _render_text(bar_x + width + 6, y, label, text_style)


def _render_text(x: float, y: int, text: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y}"{attributes}>{escape(text)}</text>'
