"""When two spellings name the same slide."""

import re
import unicodedata

# Only known extensions go, because slide names contain dots.
_EXTENSIONS = re.compile(
    r"(?<=.)(\.(svs|ndpi|mrxs|scn|bif|vms|vmu|svslide|czi|dcm|isyntax|sdpc|vsi|qptiff"
    r"|(ome\.)?tiff?|png|jpe?g|bmp|webp))?(\.(h5|hdf5|pt))?$",
    re.IGNORECASE,
)


def slide_key(name: str) -> str:
    """`S1`, `S1.svs`, `S1.h5` and `S1.svs.h5` are one slide."""
    # macOS stores accents in file names as separate characters.
    return _EXTENSIONS.sub("", unicodedata.normalize("NFC", name), count=1)
