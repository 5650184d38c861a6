"""Fits an array to one of a node's shapes."""

from dataclasses import dataclass
from typing import Any

from strictserve.features.upstream.repair.changes import Change
from strictserve.features.upstream.repair.fits import ArrayFit, Fit, PartFitter, Score, total
from strictserve.features.upstream.repair.values import Unreadable, identity, spell
from strictserve_grammar.analysis import ArrayShape, below


@dataclass(eq=False)
class _Item:
    """An item after the prefix."""

    index: int | None
    """In the original, if it comes from there."""
    fit: Fit
    kind: int | None = None
    """The counted kind that it is one of."""
    is_owed: bool = False


def fit_array(fitter: PartFitter, value: list[Any], shape: ArrayShape, pointer: str) -> Fit:
    return _Array(fitter, value, shape, pointer).fit()


class _Array:
    def __init__(self, fitter: PartFitter, value: list[Any], shape: ArrayShape, pointer: str) -> None:
        self._fitter = fitter
        self._value = value
        self._shape = shape
        self._pointer = pointer
        self._seen: set[Any] = set()
        self._tail: list[_Item] = []

    def fit(self) -> Fit:
        shape, value = self._shape, self._value
        length = max(len(value), shape.min_items)
        prefix = [self._in_prefix(index, place) for index, place in enumerate(shape.prefix[:length])]
        indexes = [index for index in range(len(prefix), len(value)) if not _is_ellipsis(value[index])]
        self._take_owed(indexes)
        taken = {item.index for item in self._tail}
        for index in indexes:
            if index not in taken:
                self._take(index)
        self._tail.sort(key=lambda item: len(value) if item.index is None else item.index)
        if shape.max_items is not None:
            spare = sorted((item for item in reversed(self._tail) if not item.is_owed), key=_has_kept)
            dropped = set(spare[: max(0, len(prefix) + len(self._tail) - shape.max_items)])
            self._tail = [item for item in self._tail if item not in dropped]
        while len(prefix) + len(self._tail) < shape.min_items:
            kind, place = self._open_kinds()[0]
            self._tail.append(_Item(None, self._added(place, len(prefix) + len(self._tail)), kind))

        stays = {*range(len(prefix)), *(item.index for item in self._tail)}
        gone = [index for index in range(len(value)) if index not in stays]
        changes = [Change("removed", below(self._pointer, index), spell(value[index])) for index in gone]
        items = prefix + [item.fit for item in self._tail]
        score = total(Score(tolerated=not value, changes=-len(changes)), *(item.score for item in items))
        return ArrayFit(items, shape.unique, score=score, changes=changes)

    def _in_prefix(self, index: int, place: int) -> Fit:
        if index >= len(self._value):
            return self._added(place, index)
        if self._is_new(fit := self._fit(index, place)):
            return fit
        return self._fitter.hole(place, Change("rewritten", below(self._pointer, index), spell(self._value[index])))

    def _take_owed(self, indexes: list[int]) -> None:
        """For each `contains`, the items that count without a loss, and holes for those that are still lacking."""
        for kind, (place, least, _) in enumerate(self._shape.counted):
            taken = {item.index for item in self._tail}
            fits = {index: self._fit(index, place) for index in indexes if least and index not in taken}
            for index in sorted(fits, key=lambda index: fits[index].score, reverse=True):
                rivals = (self._fit(index, other).score.kept for _, other in self._open_kinds())
                is_no_loss = fits[index].score.kept >= max(rivals, default=0) and (
                    fits[index].score.kept or fits[index].score.tolerated or not self._is_valid_as_it_is(index)
                )
                if self._count(kind) < least and is_no_loss and self._is_new(fits[index]):
                    self._tail.append(_Item(index, fits[index], kind, is_owed=True))
            for number in range(least - self._count(kind)):
                self._tail.append(_Item(None, self._added(place, len(self._value) + number), kind, is_owed=True))

    def _take(self, index: int) -> None:
        items = [_Item(index, self._fit(index, place), kind) for kind, place in self._open_kinds()]
        best = max(items, key=lambda item: item.fit.score, default=None)
        if best is None or (self._value[index] is None and not _has_kept(best)):
            return
        # An item beyond the ceiling of a `contains` is one too many, and not one to write again.
        full = (each.value for kind, each in enumerate(self._shape.counted) if self._count(kind) == each.most)
        is_surplus = not _has_kept(best) and any(not self._fit(index, place).score.changes for place in full)
        if not is_surplus and self._is_new(best.fit):
            self._tail.append(best)

    def _is_valid_as_it_is(self, index: int) -> bool:
        return any(not self._fit(index, place).score.changes for _, place in self._open_kinds())

    def _is_new(self, fit: Fit) -> bool:
        if not self._shape.unique:
            return True
        if not fit.is_whole:
            return not self._fitter.is_wary  # No unused value may be left for it.
        before = len(self._seen)
        self._seen.add(identity(fit.value()))
        return len(self._seen) > before

    def _open_kinds(self) -> list[tuple[int | None, int]]:
        kinds: list[tuple[int | None, int]] = [] if self._shape.items is None else [(None, self._shape.items)]
        counted = enumerate(self._shape.counted)
        return kinds + [
            (kind, each.value) for kind, each in counted if each.most is None or self._count(kind) < each.most
        ]

    def _count(self, kind: int) -> int:
        return sum(item.kind == kind for item in self._tail)

    def _fit(self, index: int, place: int) -> Fit:
        # Wrapping the item of a value that was itself wrapped would go on for ever under a recursive schema.
        may_reshape = len(self._value) > 1 or not self._fitter.form[place].arrays
        return self._fitter.fit(self._value[index], place, below(self._pointer, index), may_reshape)

    def _added(self, place: int, index: int) -> Fit:
        return self._fitter.hole(place, Change("added", below(self._pointer, index)))


def _has_kept(item: _Item) -> bool:
    return bool(item.fit.score.kept or item.fit.score.tolerated)


def _is_ellipsis(item: Any) -> bool:
    return isinstance(item, Unreadable) and item.text in ("", "...", "…")
