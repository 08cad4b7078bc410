"""Users' names where there is little room."""


def short_label(name: str, most: int = 24) -> str:
    """One printable line. The middle is cut, since long names often differ only at the end."""
    line = "".join(character if character.isprintable() else " " for character in name)
    if len(line) <= most:
        return line
    tail = most // 3
    return f"{line[: most - tail - 1]}…{line[-tail:]}"
