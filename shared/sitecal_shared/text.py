"""When two spellings are the same word."""

import unicodedata


def fold(word: str) -> str:
    """The form in which labels, levels and site names are compared. Never used on ids."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("’", "'").split())
