"""When two spellings are the same word, and how any text is safely shown."""

import unicodedata


def fold(word: str) -> str:
    """The form in which labels, levels and site names are compared. Never used on ids."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("’", "'").split())


def printable(text: str) -> str:
    """With line breaks and terminal codes spelt out, as in \\n and \\x1b."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
