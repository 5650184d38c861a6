"""The vocabulary's prefixes, as arrays."""

import re
from collections import defaultdict

import numpy as np

_CLOSER = re.compile(rb'["\]}](?=.)', re.DOTALL)
_DIGIT = re.compile(rb"[0-9](?=.)", re.DOTALL)
_NUMBER = re.compile(rb"[-+.0-9eE]*.?", re.DOTALL)
_END_OF_LITERAL = re.compile(rb"(?:(?:(?:t?r)?u)?e|(?:(?:f?a)?l)?se|(?:n?u)?ll|l)(?=.)", re.DOTALL)


class Trie:
    """Node 0 is the empty prefix. The children of a node are consecutive."""

    def __init__(self, pieces: list[bytes]) -> None:
        prefixes = {b""}
        for piece in pieces:
            while piece not in prefixes:
                prefixes.add(piece)
                piece = piece[:-1]
        ordered = sorted(sorted(prefixes), key=len)
        numbers = {prefix: node for node, prefix in enumerate(ordered)}
        self.size = len(ordered)
        self.last_bytes = np.array([0, *(prefix[-1] for prefix in ordered[1:])], np.intp)
        self.child_counts = np.bincount([numbers[prefix[:-1]] for prefix in ordered[1:]], minlength=self.size)
        self.first_children = np.cumsum(self.child_counts) - self.child_counts + 1
        self.token_nodes = np.array([numbers[piece] for piece in pieces], np.intp)


def json_exits(pieces: list[bytes]) -> dict[bytes, list[int]]:
    """Each text that might end a JSON document, with the tokens that start with it and go on."""
    exits = defaultdict(list)
    for token, piece in enumerate(pieces):
        if piece.isalpha():
            found = [_END_OF_LITERAL.match(piece)]
        else:
            number = _NUMBER.match(piece)
            found = [_END_OF_LITERAL.match(piece), *_CLOSER.finditer(piece)]
            found += _DIGIT.finditer(piece, 0, number.end() if number else 0)
        for match in filter(None, found):
            exits[piece[: match.end()]].append(token)
    return dict(exits)
