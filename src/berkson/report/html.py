"""The frame and the figures of the HTML report: one self-contained file with no scripts or external resources."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from html import escape
from typing import TYPE_CHECKING

from berkson.report.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PlotFunction = Callable[..., "Axes"]

_FIGURE_SIZES = {"small": (3.7, 2.9), "medium": (5.6, 4.2), "wide": (8.5, 2.0)}  # inches; more labels add height

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; border-bottom: 1px solid #d5dae1 }
p { margin: .4rem 0 } section { overflow-x: auto }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; padding: .2rem 0; white-space: nowrap }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e8ebef }
td, thead th { white-space: nowrap } thead th { border-bottom-color: #8892a0 }
thead th:first-child { text-align: left }
th[scope=row] { text-align: left; font-weight: 400; min-width: 8rem }
.beside { display: flex; flex-wrap: wrap; column-gap: 3rem; align-items: start }
img { max-width: 100%; margin: .5rem 0; vertical-align: top }
img.small { width: 20rem } img.medium { width: 30rem } img.wide { width: 46rem }
@media print { img, tr { break-inside: avoid } h2 { break-after: avoid } }
"""


def render_document(title: str, sections: dict[str, list[str]]) -> str:
    """`sections` maps each heading, which may be empty, to its HTML fragments. A section with none is omitted."""
    body = "".join(
        "\n".join(["<section>" + f"<h2>{escape(name)}</h2>" * bool(name), *filter(None, parts), "</section>\n"])
        for name, parts in sections.items()
        if any(parts)
    )
    title = escape(escape_control_characters(title))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{body}</body>
</html>
"""


def render_figures(plots: Sequence[PlotFunction], size: str = "medium") -> str:
    return "\n".join(_render_figure(plot, size) for plot in plots)


def _render_figure(plot: PlotFunction, size: str) -> str:
    """Return an image element that embeds the figure of `plot(ax=...)` as SVG."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    # The browser renders the text, so glyphs missing from matplotlib's font are harmless. The salt fixes the ids.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "berkson"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=_FIGURE_SIZES[size], layout="constrained")
        ax = plot(ax=figure.subplots())
        figure.set_figheight(
            max(
                figure.get_figheight() + 0.5 * (size == "small" and bool(ax.get_legend())),
                1 + 0.22 * len(ax.get_yticks()),
            )
        )
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title())}" class="{size}" src="data:image/svg+xml;base64,{source}">'
