"""When two spellings name the same slide."""

import re
import unicodedata
from collections.abc import Callable, Iterable

# Only known extensions go, because slide names contain dots.
_EXTENSIONS = re.compile(
    r"(?<=.)(\.(svs|ndpi|mrxs|scn|bif|vms|vmu|svslide|czi|dcm|isyntax|sdpc|vsi|qptiff"
    r"|(ome\.)?tiff?|png|jpe?g|bmp|webp))?(\.(h5|hdf5|pt))?$",
    re.IGNORECASE,
)
TOOL_FOLDER = re.compile(r"h5_files|pt_files|(slide_)?features_.+")


def slide_key(name: str) -> str:
    """`S1`, `S1.svs`, `S1.h5` and `S1.svs.h5` are one slide."""
    # macOS stores accents in file names as separate characters.
    return _EXTENSIONS.sub("", unicodedata.normalize("NFC", name), count=1)


def file_key(slide: str) -> str:
    """What a slide and its feature file share, whatever their folders and extensions."""
    return slide_key(re.split(r"[/\\]", slide)[-1])


def marks(slides: Iterable[str]) -> set[str]:
    """What `is_marked` needs to know these slides again. It only tests for them: hashes will do."""
    found = set()
    for endings in map(_endings, slides):
        found |= {f"whole {endings[0]}", *(f"ending {ending}" for ending in endings)}
    return found


def is_marked(slide: str, has_mark: Callable[[str], bool]) -> bool:
    """As in finding files, `S1`, `a/S1.svs` and `/data/a/S1` are one slide, and `b/S1` is not."""
    endings = _endings(slide)
    return has_mark(f"ending {endings[0]}") or any(has_mark(f"whole {end}") for end in endings[1:])


def _endings(slide: str) -> list[str]:
    """`a/b/S1`, `b/S1` and `S1`."""
    *folders, name = re.split(r"[/\\]", slide)
    folders = [folder for folder in folders if folder not in ("", ".")]
    if folders and TOOL_FOLDER.fullmatch(folders[-1]):
        folders = []  # it holds the features of slides from any folder
    return ["/".join([*folders[start:], slide_key(name)]) for start in range(len(folders) + 1)]
