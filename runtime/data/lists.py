"""Text files that list other files, or names."""

import re

from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, read_text

# Caffe drops a label's fraction without a word. Only a fraction of zero loses nothing.
_LABELLED = re.compile(r"(.*\S)\s+([-+]?\d{1,10})(?:\.0*)?")


def read_lines(path: StrPath, things: str = "files", errors: str = "surrogateescape") -> list[tuple[int, str]]:
    """Each line that is not blank, stripped, after its number. Names that are not UTF-8 still open their files."""
    numbered = enumerate(read_text(path, f"a list of {things}, one to a line", errors).split("\n"), 1)
    if not (lines := [(number, line.strip()) for number, line in numbered if line.strip()]):
        raise Error(f"{path}: it lists no {things}")
    return lines


def read_image_list(path: str) -> list[tuple[str, int]]:
    """Each image's file and label. As in Caffe, a list of nothing but files labels them 0."""
    lines = read_lines(path)
    if all(len(line.split()) == 1 for _, line in lines):
        return [(line, 0) for _, line in lines]
    found = [_LABELLED.fullmatch(line) for _, line in lines]
    for (number, line), match in zip(lines, found, strict=True):
        if not match or not -(2**31) <= int(match[2]) < 2**31:
            raise Error(
                f"{path}:{number}: expected a file and then a whole number, its label, but found {quoted(line)}"
            )
    return [(match[1], int(match[2])) for match in found if match]
