"""The shared style of the Plotly figures."""

import plotly.graph_objects as go

BLUE, ORANGE, GREY = "#2a7ab9", "#e07b00", "#8a8f98"


def apply_layout(figure: go.Figure, height: int = 300) -> go.Figure:
    """Apply a transparent background and grey text, which are legible on both light and dark pages."""
    figure.update_layout(
        template="none",
        height=height,
        margin={"l": 10, "r": 10, "t": 40, "b": 10},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font={"color": "#7d838c", "size": 13, "family": "IBM Plex Sans, system-ui, sans-serif"},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
    grid = {"gridcolor": "rgba(128,128,128,0.2)", "zerolinecolor": "rgba(128,128,128,0.5)", "automargin": True}
    return figure.update_xaxes(**grid).update_yaxes(**grid)


def render_figures(figures: list[go.Figure]) -> list[str]:
    """Render each figure as HTML. The first embeds plotly.js, so that a report works offline."""
    options = {"full_html": False, "config": {"displayModeBar": False}}  # The toolbar would cover the legend.
    return [figure.to_html(include_plotlyjs=index == 0, **options) for index, figure in enumerate(figures)]
