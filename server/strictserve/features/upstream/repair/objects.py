"""Fits an object to one of a node's shapes."""

from collections import defaultdict
from typing import Any

from strictserve.features.upstream.repair.changes import Change
from strictserve.features.upstream.repair.fits import Fit, ObjectFit, PartFitter, Score, total
from strictserve.features.upstream.repair.values import Unreadable, folded, spell
from strictserve_grammar.analysis import Extra, ObjectShape, StringSet, below


def fit_object(fitter: PartFitter, value: dict[str, Any], shape: ObjectShape, pointer: str) -> Fit:
    listed = {member.name: member for member in shape.properties}
    keys = {name: name for name in listed if name in value} | _misspelled(value, shape)
    members: dict[str, Fit] = {}
    for name, place, is_required in shape.properties:
        if name in keys:
            fit = fitter.fit(value[keys[name]], place, below(pointer, name))
            if is_required or not _means_absent(value[keys[name]], fit):
                members[name] = fit
        elif is_required:
            members[name] = fitter.hole(place, Change("added", below(pointer, name)))
    named = len(keys)
    used = set(keys.values())
    for key, item in value.items():
        if key not in used and (extra := _extra_for(key, shape)):
            fit = fitter.fit(item, extra.value, below(pointer, key))
            if not _means_absent(item, fit):
                members[key], keys[key] = fit, key

    extras = [name for name in members if name not in listed]
    lacking = int(shape.needs_extra and not extras)
    if shape.max_properties is not None:
        needed = {name for name, member in listed.items() if member.required} | {*extras[: shape.needs_extra]}
        spare = sorted((name for name in reversed(members) if name not in needed), key=lambda name: members[name].score)
        for name in spare[: max(0, len(members) + lacking - shape.max_properties)]:
            del members[name]
    for name, place, _ in shape.properties:
        if name not in members and len(members) + lacking < shape.min_properties:
            members[name] = fitter.hole(place, Change("added", below(pointer, name)))
            keys.pop(name, None)
    lacking = max(lacking, shape.min_properties - len(members))

    stays = {key: name for name, key in keys.items() if name in members}
    changes = [Change("removed", below(pointer, key), spell(value[key])) for key in value if key not in stays]
    changes += [Change("renamed", below(pointer, name), key) for key, name in stays.items() if key != name]
    changes += [Change("completed", pointer)] if lacking else []
    own = Score(named=named, holes=-lacking, tolerated=not value, changes=-len(changes))
    score = total(own, *(member.score for member in members.values()))
    unused = tuple(Extra(each.keys & ~StringSet.of_values(members), each.value) for each in shape.extras if lacking)
    return ObjectFit(members, lacking, unused, score=score, changes=changes)


def _extra_for(key: str, shape: ObjectShape) -> Extra | None:
    return next((extra for extra in shape.extras if key in extra.keys), None)


def _misspelled(value: dict[str, Any], shape: ObjectShape) -> dict[str, str]:
    """Listed names that are missing, each with the one key that differs from it only as `userId` from `user_id`."""
    listed = {member.name for member in shape.properties}
    keys, members = defaultdict(list), defaultdict(list)
    for key in value.keys() - listed:
        keys[folded(key)].append(key)
    for member in shape.properties if keys else ():
        if member.name not in value:
            members[folded(member.name)].append(member)
    pairs = [(members[fold][0], keys[fold][0]) for fold in members if len(members[fold]) == len(keys[fold]) == 1]
    return {member.name: key for member, key in pairs if member.required or not _extra_for(key, shape)}


def _means_absent(item: Any, fit: Fit) -> bool:
    """Models write null for what they have nothing to say about."""
    is_blank = item is None or (isinstance(item, Unreadable) and item.text in ("", "undefined", "..."))
    return is_blank and not (fit.score.kept or fit.score.tolerated)
