"""Boxes, text and arrows as SVG. Every picture has a white background, for dark pages."""

from html import escape

INK, MUTED = "#1f2933", "#52606d"
BLUE, ORANGE, GREEN, GREY = "#d6e6f7", "#fde3c4", "#d7efdc", "#f0f2f4"
SANS, MONO = "Helvetica, Arial, sans-serif", "Menlo, Consolas, 'Liberation Mono', monospace"
LINE_HEIGHT = 17


class Drawing:
    def __init__(self, title: str, width: float, height: float) -> None:
        self._parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
            f'viewBox="0 0 {width:g} {height:g}" font-family="{SANS}" font-size="13" fill="{INK}">',
            f"<title>{escape(title)}</title>",
            '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" '
            f'markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z" fill="{MUTED}"/></marker>',
            '<rect width="100%" height="100%" fill="white"/>',
        ]

    def text(
        self, x: float, y: float, text: str, anchor: str = "middle", style: str = "plain"
    ) -> None:
        """Its lines are centred on `y`."""
        attributes = {
            "plain": "",
            "bold": ' font-weight="bold"',
            "muted": f' fill="{MUTED}"',
            "code": f' font-family="{MONO}"',
        }[style]
        lines = text.splitlines()
        for number, line in enumerate(lines):
            baseline = y + 4.5 + LINE_HEIGHT * (number - (len(lines) - 1) / 2)
            self._parts.append(
                f'<text x="{x:g}" y="{baseline:g}" text-anchor="{anchor}"{attributes}>'
                f"{escape(line)}</text>"
            )

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        fill: str,
        text: str = "",
        style: str = "plain",
    ) -> None:
        self._parts.append(
            f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}" '
            f'stroke="{MUTED}"/>'
        )
        self.text(x + width / 2, y + height / 2, text, style=style)

    def arrow(self, *points: tuple[float, float]) -> None:
        path = " ".join(f"{x:g},{y:g}" for x, y in points)
        self._parts.append(
            f'<polyline points="{path}" fill="none" stroke="{MUTED}" stroke-width="1.5" '
            'marker-end="url(#head)"/>'
        )

    def svg(self) -> str:
        return "\n".join([*self._parts, "</svg>\n"])
