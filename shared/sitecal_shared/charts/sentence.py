"""A sentence in place of a chart that cannot be drawn."""

import textwrap

from markupsafe import Markup

from sitecal_shared.charts.svg import INK

_LINE_PX = 20


def sentence_image(sentence: str) -> Markup:
    lines = textwrap.wrap(sentence, 66)
    text = Markup("").join(
        Markup('<text y="{}">{}</text>').format(_LINE_PX * number, line)
        for number, line in enumerate(lines, 1)
    )
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" width="538" height="{0}" viewBox="0 0 538 {0}" '
        'font-family="system-ui, sans-serif" font-size="15" fill="{1}">{2}</svg>'
    ).format(_LINE_PX * len(lines) + 8, INK, text)
