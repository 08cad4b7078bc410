"""A slide's thumbnail, with what became of each tile drawn on it."""

import numpy as np
from PIL import Image

from sitecal_client.slides.tissue import Verdict, Verdicts

_TINTS = {
    Verdict.GLASS: (110, 110, 110, 110),
    Verdict.GREY: (110, 110, 110, 110),
    Verdict.PEN: (0, 114, 255, 150),
    Verdict.BLUR: (255, 190, 0, 150),
    Verdict.LOST: (220, 0, 0, 200),
}
_OUTLINE = (0, 170, 60, 255)


def draw_mask(thumbnail: Image.Image, verdicts: Verdicts) -> Image.Image:
    """Embedded tiles stay as they are, inside a green line. The others are tinted."""
    enlarged = Image.fromarray(verdicts).resize(thumbnail.size, Image.Resampling.NEAREST)
    kept = np.pad(np.asarray(enlarged) == Verdict.TISSUE, 2)
    inside = kept[:-4, 2:-2] & kept[4:, 2:-2] & kept[2:-2, :-4] & kept[2:-2, 4:]
    enlarged.paste(len(Verdict), mask=Image.fromarray(kept[2:-2, 2:-2] & ~inside))
    colours = [*(_TINTS.get(verdict, (0, 0, 0, 0)) for verdict in Verdict), _OUTLINE]
    enlarged.putpalette([part for colour in colours for part in colour], "RGBA")
    overlay = enlarged.convert("RGBA")
    drawn = thumbnail.copy()
    drawn.paste(overlay, mask=overlay)
    return drawn
