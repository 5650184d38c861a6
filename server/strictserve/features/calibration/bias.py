"""Estimates, without labels, how much the prompt favours each candidate of a closed field whatever the input is."""

import numpy as np
from scipy.special import logsumexp

from strictserve.features.calibration.fitting import Floats

BLANK_INPUTS = ("N/A", "[MASK]", "...", "-", "none", "?", "Text")

_MATCHING_ROUNDS = 100


def prompt_bias(logprobs: Floats, blank_logprobs: Floats) -> Floats:
    """The mean of two estimates, neither of which takes the classes to be equally common.

    The first is what the candidates score for inputs with no content (Zhao et al., arXiv 2102.09690). It is wrong
    where a blank input suits one candidate. The second is the sample's mean score (arXiv 2309.17249), but with the
    same weight for each class that the first predicts. It is wrong where those predictions are.
    """
    if not len(blank_logprobs):
        return _balanced_mean(logprobs, logprobs.mean(axis=0))
    of_blanks = blank_logprobs.mean(axis=0)
    return (of_blanks + _balanced_mean(logprobs, of_blanks)) / 2


def bias_for_shares(logprobs: Floats, shares: Floats) -> Floats:
    """The bias without which each candidate's mean probability over the sample is its share."""
    bias, wanted = logprobs.mean(axis=0), np.log(len(logprobs) * shares / shares.sum())
    for _ in range(_MATCHING_ROUNDS):
        corrected = logprobs - bias
        bias += logsumexp(corrected - logsumexp(corrected, axis=1, keepdims=True), axis=0) - wanted
    return bias


def _balanced_mean(logprobs: Floats, first_guess: Floats) -> Floats:
    predicted = (logprobs - first_guess).argmax(axis=1)
    return np.array([logprobs[predicted == each].mean(axis=0) for each in np.unique(predicted)]).mean(axis=0)
