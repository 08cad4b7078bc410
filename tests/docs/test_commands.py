import re
from itertools import takewhile

from typer.main import get_command

from sitecal.cli.main import app
from tests.docs.pages import FENCED, each_page, quoted, rows, text_of

COLUMN_OPTIONS = {"--patient-column", "--slide-column", "--label-column", "--group-column"}
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")


def options_by_command(command, words=()):
    """A group's entry is None."""
    if not hasattr(command, "commands"):
        names = (name for each in command.params for name in each.opts + each.secondary_opts)
        return {words: {name for name in names if name.startswith("--")}}
    found = {words: None}
    for name, member in command.commands.items():
        found |= options_by_command(member, (*words, name))
    return found


COMMANDS = options_by_command(get_command(app))


def faults(line):
    """Of what follows `sitecal`."""
    words, path = line.split(), ()
    while COMMANDS[path] is None and words and re.fullmatch(r"[a-z-]+", words[0]):
        if words[0] in ("--help", "--version"):
            return []
        path += (words.pop(0),)
        if path not in COMMANDS:
            return [" ".join(path)]
    unknown = set(OPTION.findall(" ".join(words))) - (COMMANDS[path] or set()) - {"--help"}
    return [" ".join((*path, option)) for option in sorted(unknown)]


def command_lines(text):
    """`site` and `coordinator` commands are often quoted without `sitecal`."""
    code = [body for language, body in FENCED.findall(text) if language in ("", "sh", "bash")]
    lines = [line for body in code for line in body.replace("\\\n", " ").splitlines()]
    for line in lines + quoted(text):
        whole = re.sub(r"^(?=(site|coordinator) [a-z])", "sitecal ", line)
        yield from re.findall(r"(?:^|[\s(\"/])sitecal +([^|;#)]*)", whole)


@each_page
def test_every_command_and_option_that_is_quoted_exists(page):
    text = page.read_text()
    assert [fault for line in command_lines(text) for fault in faults(line)] == []
    if page.name != "benchmarks.md":  # whose options are the benchmarks' own
        known = {"--help", "--version"}.union(*filter(None, COMMANDS.values()))
        alone = {span.split()[0] for span in quoted(text) if OPTION.match(span)}
        programs = " ".join(span for span in quoted(text) if "tests.bench" in span)
        assert alone - known - set(OPTION.findall(programs)) == set()


def test_a_wrong_command_or_option_is_noticed():
    page = "`site jion`, `sitecal embed --fast`\n```sh\nsitecal site run --dir a \\\n --now\n```"
    found = [fault for line in command_lines(page) for fault in faults(line)]
    assert found == ["site run --now", "site jion", "embed --fast"]


def test_the_reference_has_every_command_with_its_options():
    listed = {}
    for name, _, options in rows(text_of("commands"), "`sitecal …`"):
        words = tuple(takewhile(str.islower, name.strip("`").split()))
        listed[words] = set(quoted(options))
        if "column options" in options:
            listed[words] |= COLUMN_OPTIONS
        if words[:2] == ("site", "user"):
            listed["coordinator", *words[1:]] = listed[words]
    real = {words: given - {"--dir"} for words, given in COMMANDS.items() if given is not None}
    assert listed == real
