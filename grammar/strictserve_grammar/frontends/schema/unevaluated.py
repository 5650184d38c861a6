"""`unevaluatedProperties` and `unevaluatedItems`, applied to each alternative by what that one evaluates."""

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import Alternatives, ArrayRule, ObjectRule


def constrain_unevaluated(values: Alternatives, term: t.Unevaluated) -> Alternatives:
    if term.properties is not None:
        values = values._replace(objects=tuple(_constrain_object(rule, term.properties) for rule in values.objects))
    if term.items is not None:
        values = values._replace(arrays=tuple(_constrain_array(rule, term.items) for rule in values.arrays))
    return values


def _constrain_object(rule: ObjectRule, rest: t.Term) -> ObjectRule:
    if any(members.additional is not None for members in rule.stated):
        return rule
    names = {name: t.TRUE for members in rule.stated for name in members.properties or ()}
    patterns = tuple((keys, t.TRUE) for members in rule.stated for keys, _ in members.patterns)
    others = t.Members(dict(names), patterns, rest)
    return rule.meet(ObjectRule(members=(others,), stated=(others,)))


def _constrain_array(rule: ArrayRule, rest: t.Term) -> ArrayRule:
    if any(items.rest is not None for items in rule.stated):
        return rule
    evaluated = max((len(items.prefix) for items in rule.stated), default=0)
    others = t.Items((t.TRUE,) * evaluated, t.AnyOf((rest, *rule.stated_contains)))
    return rule.meet(ArrayRule(items=(others,), stated=(others,)))
