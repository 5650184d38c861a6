"""Tells whether new inputs are like those that a calibration was made on, without keeping any input.

A text becomes a vector of its hashed words and its length. Two samples are unlike if their mean vectors lie further
apart than chance would put them.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from strictserve.core.calibration import PROFILE_LENGTH, InputProfile
from strictserve.features.examples.words import pieces

_FEWEST_TEXTS = 5
_MAX_READ_CHARACTERS = 5000
# With this weight, texts of twice the length lie about as far apart as texts on a neighbouring topic.
_LENGTH_WEIGHT = 0.2
_LEAST_STANDARD_ERRORS = 3
# Large samples show differences that are too small to matter. This is a share of the spread among the inputs.
_LEAST_SHIFT = 0.03
_DIGITS = 5


def profile_of(texts: Sequence[str]) -> InputProfile | None:
    """None if there are too few texts to say what they are like."""
    vectors = np.array([_vector(text) for text in texts if text.strip()])
    if (count := len(vectors)) < _FEWEST_TEXTS:
        return None
    deviations = vectors - vectors.mean(axis=0)
    products = deviations @ deviations.T
    own_products = np.diag(products)
    return InputProfile(
        count=count,
        mean=vectors.mean(axis=0).round(_DIGITS).tolist(),
        variance=round(own_products.sum() / (count - 1), _DIGITS),
        pair_variance=round(max(0, (products**2).sum() - (own_products**2).sum()) / (count * (count - 1)), _DIGITS),
    )


def are_unlike(first: InputProfile, second: InputProfile) -> bool:
    distance = float(((np.array(first.mean) - second.mean) ** 2).sum())
    shift = distance - first.variance / first.count - second.variance / second.count
    error = (1 / first.count + 1 / second.count) * math.sqrt(2 * max(first.pair_variance, second.pair_variance))
    return shift > max(_LEAST_STANDARD_ERRORS * error, _LEAST_SHIFT * first.variance, 10**-_DIGITS)


def _vector(text: str) -> NDArray[np.float64]:
    vector = np.zeros(PROFILE_LENGTH)
    for word in set(pieces(text[:_MAX_READ_CHARACTERS], merge_numbers=True).words):
        # The stored means depend on this hash, and on how texts are cut into words, so neither may change.
        sign, place = divmod(zlib.crc32(word.encode(errors="replace")), PROFILE_LENGTH - 1)
        vector[place] += 1 if sign % 2 else -1
    vector /= np.linalg.norm(vector) or 1
    vector[-1] = _LENGTH_WEIGHT * math.log2(len(text))
    return vector
