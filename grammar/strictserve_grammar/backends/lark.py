"""Writes a schema IR as a grammar in llguidance's Lark.

Its lexer takes the longest match and never backs up. So that alternatives cannot cut each other off, all of them split
the text alike: a bracket, `, `, `: `, or a whole scalar.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from itertools import accumulate
from json.encoder import encode_basestring
from typing import TypeVar

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import limits
from strictserve_grammar.frontends.schema.alternatives import ANY_STRING
from strictserve_grammar.ir.scalars import NumberSet, StringSet
from strictserve_grammar.ir.schema import ROOT, ArrayShape, Node, ObjectShape, Property, SchemaIR

State = TypeVar("State", bound=Hashable)

_COMMA = '", "'
_COLON = '": "'
_ITSELF = "\0"  # Stands for a rule's own name. Literals never hold it unescaped.
_EXTRA_BIT = 63  # The last of a rule's parameter. It says that an unlisted key was written.
_MAX_COUNTED = 2**30  # No context holds so many keys.
_LITERALS = {None: '"null"', True: '"true"', False: '"false"'}


def to_lark(ir: SchemaIR) -> str:
    return _Writer(ir).source


def may_repeat_keys(shape: ObjectShape) -> bool:
    """Whether the object has more optional keys than its rule has bits, so that the checks must keep them apart."""
    if not shape.optional_anywhere:
        return False
    optional = len(_optional(shape))
    counters = max((len(shape.properties) - optional).bit_length(), 1) + _width(*_bounds_of_others(shape))
    return optional + counters > _EXTRA_BIT


def _optional(shape: ObjectShape) -> list[Property]:
    return [member for member in shape.properties if not member.required]


def _bounds_of_others(shape: ObjectShape) -> tuple[int, int | None]:
    """How many keys the object may have beside the required ones."""
    required, most = sum(member.required for member in shape.properties), shape.max_properties
    least = min(max(shape.min_properties - required, 0), _MAX_COUNTED)
    return least, None if most is None else min(most - required, _MAX_COUNTED)


def _width(least: int, most: int | None) -> int:
    return max(least, most or 0).bit_length()


def _all(*conditions: str) -> str:
    return reduce("and({}, {})".format, conditions)


def _if(*conditions: str) -> str:
    return f" %if {_all(*conditions)}" if conditions else ""


class _Writer:
    def __init__(self, ir: SchemaIR) -> None:
        self._lines: list[str] = []
        self._terminals: dict[NumberSet | StringSet, str] = {}
        self._rules: dict[str, str] = {}
        self._states = 0
        self._values = [
            f"n{index}" if node.arrays or node.objects else self._choice(list(self._choices(node)))
            for index, node in enumerate(ir)
        ]
        for name, node in zip(self._values, ir, strict=True):
            if node.arrays or node.objects:
                self._lines.append(f"{name}: {' | '.join(self._choices(node))}")
        self.source = "\n".join([f"start: {self._values[ROOT]}", *self._lines, ""])

    def _choice(self, choices: list[str]) -> str:
        return choices[0] if len(choices) == 1 else self._rule(choices)

    def _choices(self, node: Node) -> Iterator[str]:
        yield from (_LITERALS[literal] for literal in node.literals)
        yield from (self._terminal(allowed) for allowed in (node.numbers, node.strings) if allowed)
        for array in node.arrays:
            yield from self._array(array)
        for shape in node.objects:
            if not (shape.min_properties or shape.needs_extra or any(member.required for member in shape.properties)):
                yield '"{" "}"'
            if shape.properties or shape.extras:
                yield '"{" ' + self._members(shape)

    def _terminal(self, allowed: NumberSet | StringSet, is_key: bool = False) -> str:
        name = self._terminals.get(allowed)
        if name is None:
            name = self._terminals[allowed] = f"S{len(self._terminals)}"
            if is_key and isinstance(allowed, StringSet) and allowed != ANY_STRING:
                self._lines.append(allowed.lark(name, any_string=self._terminal(ANY_STRING)))
            else:
                self._lines.append(allowed.lark(name))
        return name

    def _rule(self, choices: list[str]) -> str:
        body = " | ".join(choices)
        if body not in self._rules:
            name = self._rules[body] = f"r{len(self._rules)}"
            self._lines.append(f"{name}: {body.replace(_ITSELF, name)}")
        return self._rules[body]

    def _member(self, member: Property) -> str:
        return f"{_quote(encode_basestring(member.name))} {_COLON} {self._values[member.value]}"

    def _extras(self, shape: ObjectShape) -> list[str]:
        return [f"{self._terminal(keys, is_key=True)} {_COLON} {self._values[value]}" for keys, value in shape.extras]

    def _list(self, kinds: list[str], least: int, most: int | None) -> str:
        """At least one item, each of any of these kinds."""
        item = self._choice(kinds)
        if most == 1:
            return item
        if most is None and least <= 1:
            return self._rule([item, f"{_ITSELF} {_COMMA} {item}"])
        more = self._rule([f"{_COMMA} {item}"])
        return f"{item} {more}{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"

    def _members(self, shape: ObjectShape) -> str:
        if shape.any_order and shape.properties:
            return self._unordered(shape)
        if shape.optional_anywhere and shape.properties and (shape.extras or shape.early or _optional(shape)):
            return self._interleaved(shape)
        return self._ordered(shape)

    def _interleaved(self, shape: ObjectShape) -> str:
        """The members and the closing brace, where only the required ones keep an order. It takes three rules at most.

        The parameter has a bit for each optional key if they fit, and then one for each key that may come early.
        Above those it counts the other required keys so far, and then the keys that are not required.
        """
        required, optional = [member for member in shape.properties if member.required], _optional(shape)
        waits = list(shape.waits().values())
        # How many of the required keys before each place may come early.
        early = list(accumulate((wait < place for place, wait in enumerate(waits)), initial=0))
        owed, has_bits = len(required) - early[-1], not may_repeat_keys(shape)
        least, most = _bounds_of_others(shape)
        if not has_bits and not shape.extras:
            most = len(optional) if most is None else min(most, len(optional))
        first_early = len(optional) * has_bits
        first = first_early + early[-1]
        second = first + max(owed.bit_length(), 1)
        written, others = f"[{first}:{second}]", f"[{second}:{second + _width(least, most)}]"
        name, after = self._new_state(), self._new_state()
        counted = self._new_state() if least or most is not None else after
        room = [] if most is None else [f"lt({others}, {most})"]
        listed_room = room
        if shape.needs_extra and most is not None:
            listed_room = [*room, f"or(bit_set({_EXTRA_BIT}), lt({others}, {most - 1}))"]

        def early_ones_before(place: int) -> list[str]:
            return [f"is_ones([{first_early}:{first_early + early[place]}])"] * bool(early[place])

        choices = []
        for place, (member, wait) in enumerate(zip(required, waits, strict=True)):
            if wait == place:
                change, due = f"incr({written})", [f"eq({written}, {place - early[place]})"]
            else:
                bit = first_early + early[place]
                change, due = f"set_bit({bit})", [f"bit_clear({bit})", f"ge({written}, {wait - early[wait]})"]
            choices.append(f"{self._member(member)} {after}::{change}" + _if(*due, *early_ones_before(wait)))
        if has_bits:
            choices += [
                f"{self._member(member)} {counted}::set_bit({bit})" + _if(f"bit_clear({bit})", *listed_room)
                for bit, member in enumerate(optional)
            ]
        else:
            choices += [f"{members} {counted}::_" + _if(*listed_room) for members in self._by_value(optional)]
        mark = f"set_bit({_EXTRA_BIT})" if shape.needs_extra else "_"
        choices += [f"{extra} {counted}::{mark}" + _if(*room) for extra in self._extras(shape)]
        unused = [f"not(is_ones([0:{first}]))"] * (has_bits and not shape.extras)
        more = _if(f"or(lt({written}, {owed}), {_all(*room, *unused)})") if room or unused else ""
        ending = [f"ge({others}, {least})"] * bool(least) + [f"bit_set({_EXTRA_BIT})"] * shape.needs_extra
        close = '"}"' + _if(f"eq({written}, {owed})", *early_ones_before(len(required)), *ending)
        self._lines += [f"{name}::_ : {' | '.join(choices)}", f"{after}::_ : {close} | {_COMMA} {name}::_{more}"]
        if counted != after:
            # llguidance would take a rule with one bare choice for another name of its target, and drop the count.
            full = f"is_ones({others})"
            self._lines.append(f"{counted}::_ : {after}::incr({others}) %if not({full}) | {after}::_ %if {full}")
        return f"{name}::0"

    def _by_value(self, members: list[Property]) -> Iterator[str]:
        """Keys whose values are alike make one terminal, so that the parser has few choices."""
        names = defaultdict(list)
        for member in members:
            names[self._values[member.value]].append(member.name)
        for value, keys in names.items():
            yield f"{self._terminal(StringSet.of_values(keys))} {_COLON} {value}"

    def _unordered(self, shape: ObjectShape) -> str:
        """The members and the closing brace. The parameter has a bit for each key so far, required keys first."""
        members = sorted(shape.properties, key=lambda member: not member.required)
        required = sum(member.required for member in members)
        name, after = self._new_state(), self._new_state()
        choices = [
            f"{self._member(member)} {after}::set_bit({bit}) %if bit_clear({bit})" for bit, member in enumerate(members)
        ]
        choices += [f"{extra} {after}::_" for extra in self._extras(shape)]
        close = f'"}}" %if is_ones([0:{required}])' if required else '"}"'
        room = "" if shape.extras else f" %if not(is_ones([0:{len(members)}]))"
        self._lines += [f"{name}::_ : {' | '.join(choices)}", f"{after}::_ : {close} | {_COMMA} {name}::_{room}"]
        return f"{name}::0"

    def _ordered(self, shape: ObjectShape) -> str:
        """The members and the closing brace. A state is the next property to consider, and how many came before."""
        members, least, most = shape.properties, shape.min_properties, shape.max_properties
        if all(member.required for member in members) and not shape.extras:
            return f" {_COMMA} ".join(map(self._member, members)) + ' "}"'
        if not members:
            return self._list(self._extras(shape), least, most) + ' "}"'
        owed = [int(shape.needs_extra)]
        for member in reversed(members):
            owed.append(owed[-1] + member.required)
        owed.reverse()
        if most is not None and most >= len(members) and not shape.extras:
            most = None
        enough = most if most is not None else least if least > max(owed[0], 1) else 0
        least = min(least, enough)  # Required properties, or any one, see to a smaller minimum.

        def can_add(position: int, count: int) -> bool:
            reachable = bool(shape.extras) or (position < len(members) and count + len(members) - position >= least)
            return reachable and (most is None or count + max(owed[position], 1) <= most)

        def choices(state: tuple[int, int], name: Callable[[tuple[int, int]], str]) -> Iterator[str]:
            position, count = state
            if position == len(members):
                room = None if most is None else most - count
                yield self._list(self._extras(shape), least - count, room) + ' "}"'
                return
            member, counted = members[position], min(count + 1, enough)
            after = ['"}"'] if not owed[position + 1] and counted >= least else []
            if can_add(position + 1, counted):
                after.append(f"{_COMMA} {name((position + 1, counted))}")
            if after:
                yield f"{self._member(member)} {self._choice(after)}"
            if not member.required and can_add(position + 1, count):
                yield name((position + 1, count))

        return self._automaton((0, 0), choices)

    def _array(self, shape: ArrayShape) -> Iterator[str]:
        if not shape.min_items:
            yield '"[" "]"'
        if shape.max_items != 0:
            yield '"[" ' + self._items(shape)

    def _items(self, shape: ArrayShape) -> str:
        """The items and the closing bracket. A state is the count of items so far, then that of each counted kind."""
        prefix, least, most = shape.prefix, shape.min_items, shape.max_items
        if shape.items is not None and not prefix and not shape.counted:
            return self._list([self._values[shape.items]], least, most) + ' "]"'
        enough = max(least, len(prefix)) if most is None else most

        def owed(counts: tuple[int, ...]) -> int:
            return sum(max(kind.least - count, 0) for kind, count in zip(shape.counted, counts, strict=True))

        def choices(state: tuple[int, ...], name: Callable[[tuple[int, ...]], str]) -> Iterator[str]:
            length, counts = state[0], state[1:]
            is_counting = owed(counts) or any(kind.most is not None for kind in shape.counted)
            if length >= len(prefix) and shape.items is not None and not is_counting:
                room = None if most is None else most - length
                yield self._list([self._values[shape.items]], least - length, room) + ' "]"'
                return
            length = min(length + 1, enough)
            for value, after in _next_items(shape, state[0], counts):
                if length >= least and not owed(after):
                    yield f'{self._values[value]} "]"'
                fits = most is None or length + max(owed(after), 1) <= most
                if fits and next(_next_items(shape, length, after), None):
                    yield f"{self._values[value]} {_COMMA} {name((length, *after))}"

        return self._automaton((0,) * (1 + len(shape.counted)), choices)

    def _automaton(self, start: State, choices: Callable[[State, Callable[[State], str]], Iterator[str]]) -> str:
        """A rule for each state that the start leads to."""
        names: dict[State, str] = {}
        states: list[State] = []

        def name(state: State) -> str:
            if state not in names:
                names[state] = self._new_state()
                states.append(state)
            return names[state]

        name(start)
        for state in states:
            body = " | ".join(choices(state, name))
            self._lines.append(f"{names[state]}: {body}")
        return names[start]

    def _new_state(self) -> str:
        self._states += 1
        if self._states > limits.GRAMMAR_RULES:
            cause = f"The schema needs more than {limits.GRAMMAR_RULES:,} grammar rules"
            raise ConstraintError(cause, hint="Lower the bounds that stand beside contains or optional properties.")
        return f"s{self._states}"


def _next_items(shape: ArrayShape, length: int, counts: tuple[int, ...]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each node that the next item may be, with the counts after it."""
    if length < len(shape.prefix):
        yield shape.prefix[length], counts
        return
    if shape.items is not None:
        yield shape.items, counts
    for position, (kind, count) in enumerate(zip(shape.counted, counts, strict=True)):
        # Once there are enough of a kind with no maximum, it is a plain item, and offering both would be ambiguous.
        is_plain = kind.most is None and count >= kind.least and shape.items is not None
        if count != kind.most and not is_plain:
            after = count + 1 if kind.most is not None else min(count + 1, kind.least)
            yield kind.value, (*counts[:position], after, *counts[position + 1 :])


def _quote(text: str) -> str:
    return encode_basestring(text).replace("\x7f", "\\u007f")
