"""Fits corrections and curves. A fit is kept only if it beats no calibration on rows that it has not seen."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from strictserve.core.calibration import ANY_FIELD, Correction, Curve, log_odds
from strictserve.core.pointers import field_of

T = TypeVar("T")
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

FOLDS = 5
NO_LABEL = -1

_DIGITS = 5
# A slope stays positive, so that a fit never turns the model's order around.
_SLOPE_BOUNDS = (0.01, 20)
_FEWEST_FOR_AN_INTERCEPT = 5
_INTERCEPT_PENALTY = 0.05


@dataclass(frozen=True)
class Fit(Generic[T]):
    method: str
    whole: T | None = None
    """Fitted on all rows. None changes nothing."""
    by_fold: Sequence[T | None] = (None,) * FOLDS
    """Each fitted without that fold's rows."""


def remove_bias(method: str, candidates: Sequence[str], bias: Floats) -> Fit[Correction]:
    """It uses no label, so it is the same for every fold."""
    correction = _correction(candidates, 1, -bias)
    return Fit(method, correction, (correction,) * FOLDS)


def fit_correction(
    candidates: Sequence[str], logprobs: Floats, labels: Integers, folds: Integers, bias: Floats | None = None
) -> Fit[Correction]:
    """`logprobs` has a row for each input. By default the bias is their mean, to which rows without a label add."""
    labelled = np.flatnonzero(labels != NO_LABEL)
    if len(set(folds[labelled])) < 2 or len(candidates) < 2:
        return Fit("none")

    def losses_and_hits(scores: Floats) -> tuple[Floats, Floats]:
        hits = scores[labelled].argmax(axis=1) == labels[labelled]
        return -log_softmax(scores, axis=1)[labelled, labels[labelled]], hits.astype(float)

    raw_losses, raw_hits = losses_and_hits(logprobs)
    best, least_loss, best_fits = "none", math.inf, []
    for method in ("temperature", "bias and temperature", "bias, temperature and label shares"):
        fits = [_fit_softmax(method, logprobs[folds != fold], labels[folds != fold], bias) for fold in range(FOLDS)]
        scales, offsets = (np.array(each)[folds] for each in zip(*fits, strict=True))
        losses, hits = losses_and_hits(scales[:, None] * logprobs + offsets)
        is_as_accurate = np.array_equal(hits, raw_hits) or _is_gain(hits - raw_hits)
        if is_as_accurate and _is_gain(raw_losses - losses) and losses.sum() < least_loss:
            best, least_loss, best_fits = method, losses.sum(), fits
    if not best_fits:
        return Fit("none")
    whole = _correction(candidates, *_fit_softmax(best, logprobs, labels, bias))
    return Fit(best, whole, [_correction(candidates, *each) for each in best_fits])


def fit_curve(pointers: Sequence[str], confidence: Floats, is_right: NDArray[Any], folds: Integers) -> Fit[Curve]:
    """Platt scaling, with an intercept for each field that has enough values."""
    if len(set(folds)) < 2:
        return Fit("none")
    fields, odds = np.array([field_of(each) for each in pointers]), np.array([log_odds(each) for each in confidence])
    curves = [_fit_logistic(fields[rows], odds[rows], is_right[rows]) for rows in (folds != n for n in range(FOLDS))]
    held_out = np.array([curves[fold].apply(*each) for fold, *each in zip(folds, pointers, confidence, strict=True)])
    if not _is_gain((confidence - is_right) ** 2 - (held_out - is_right) ** 2):
        return Fit("none")
    return Fit("logistic", _fit_logistic(fields, odds, is_right), curves)


def _is_gain(gains: Floats) -> bool:
    """By more than a standard error, so that luck in a small sample is seldom taken for one."""
    return bool(gains.sum() > np.linalg.norm(gains))


def _fit_softmax(method: str, logprobs: Floats, labels: Integers, known_bias: Floats | None) -> tuple[float, Floats]:
    """The scale and offsets with the least log loss. A penalty draws them towards the fit that needs no labels."""
    bias = (logprobs.mean(axis=0) if known_bias is None else known_bias) * ("bias" in method)
    has_shares = "shares" in method
    centred, labels = logprobs[labels != NO_LABEL] - bias, labels[labels != NO_LABEL]
    rows = np.arange(len(labels))

    def offsets_of(weights: Floats) -> Floats:
        """Uneven classes are part of what looks like bias, so some of it may be given back."""
        return weights[1] * bias + weights[2:] if has_shares else np.zeros_like(bias)

    def loss(weights: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(weights[0] * centred + offsets_of(weights), axis=1)
        errors = np.exp(fitted)
        errors[rows, labels] -= 1
        by_candidate = errors.sum(axis=0)
        gradient = np.r_[(errors * centred).sum(), by_candidate @ bias, by_candidate][: len(weights)]
        return -fitted[rows, labels].sum() + ((weights - start) ** 2).sum() / 2, gradient + weights - start

    start = np.r_[1.0, np.zeros(1 + len(bias) if has_shares else 0)]
    weights = _minimum(loss, start)
    return float(weights[0]), offsets_of(weights) - weights[0] * bias


def _fit_logistic(fields: NDArray[np.str_], odds: Floats, is_right: NDArray[Any]) -> Curve:
    common = sorted(field for field, count in Counter(fields.tolist()).items() if count >= _FEWEST_FOR_AN_INTERCEPT)
    features = np.column_stack([odds, np.ones_like(odds), *(fields == field for field in common)])
    start = np.r_[1.0, 0, np.zeros(len(common))]
    penalties = np.r_[1, _INTERCEPT_PENALTY, np.ones(len(common))]

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits, moved = features @ weights, weights - start
        total = (np.logaddexp(0, logits) - is_right * logits).sum() + penalties @ moved**2 / 2
        return total, (expit(logits) - is_right) @ features + penalties * moved

    slope, shared, *own = _minimum(loss, start).tolist()
    intercepts = {ANY_FIELD: shared} | {field: shared + each for field, each in zip(common, own, strict=True)}
    return Curve(
        slope=round(slope, _DIGITS), intercepts={key: round(each, _DIGITS) for key, each in intercepts.items()}
    )


def _minimum(loss: Any, start: Floats) -> Floats:
    bounds = [_SLOPE_BOUNDS] + [(None, None)] * (len(start) - 1)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x


def _correction(candidates: Sequence[str], scale: float, offsets: Floats) -> Correction:
    rounded = np.round(offsets - offsets.mean(), _DIGITS).tolist()
    by_text = {text: offset for text, offset in zip(candidates, rounded, strict=True) if offset}
    return Correction(scale=round(scale, _DIGITS), offsets=by_text)
