"""What the strictserve server needs beyond the top-level names. Not a stable API: it changes with the server."""

from strictserve_grammar.base.bitmasks import Mask, allow, mask_words, unpack
from strictserve_grammar.base.deadline import set_pace, working_seconds
from strictserve_grammar.base.errors import below
from strictserve_grammar.frontends.rules.keyed import BARE_KEY, JSON_TYPES, NESTED_KEY, KeyedSyntax
from strictserve_grammar.frontends.schema.keywords import EXPECTATIONS
from strictserve_grammar.frontends.schema.limits import SCHEMA_BYTES
from strictserve_grammar.frontends.schema.losses import losses, narrows_multiples, narrows_pattern
from strictserve_grammar.frontends.schema.prune import prune, satisfiable
from strictserve_grammar.frontends.schema.references import Location, References
from strictserve_grammar.frontends.shell.lowering import policy_to_gbnf
from strictserve_grammar.frontends.shell.policy import DEFAULT_ARGUMENT, FLAG
from strictserve_grammar.grammar import Program
from strictserve_grammar.ir.scalars import NumberSet, ScalarError, StringSet
from strictserve_grammar.ir.scalars.derivatives import derive, matches
from strictserve_grammar.ir.scalars.terms import ANYTHING, Kind, concat, literal
from strictserve_grammar.ir.schema import ROOT, ArrayShape, Extra, Node, ObjectShape, Property, SchemaIR, is_closed
from strictserve_grammar.matchers.earley.outline import Outline, OutlineState, dump_outline
from strictserve_grammar.matchers.one_token import matcher_among
from strictserve_grammar.vocab.conversion import as_backend

__all__ = [
    "ANYTHING",
    "BARE_KEY",
    "DEFAULT_ARGUMENT",
    "EXPECTATIONS",
    "FLAG",
    "JSON_TYPES",
    "NESTED_KEY",
    "ROOT",
    "SCHEMA_BYTES",
    "ArrayShape",
    "Extra",
    "KeyedSyntax",
    "Kind",
    "Location",
    "Mask",
    "Node",
    "NumberSet",
    "ObjectShape",
    "Outline",
    "OutlineState",
    "Program",
    "Property",
    "References",
    "ScalarError",
    "SchemaIR",
    "StringSet",
    "allow",
    "as_backend",
    "below",
    "concat",
    "derive",
    "dump_outline",
    "is_closed",
    "literal",
    "losses",
    "mask_words",
    "matcher_among",
    "matches",
    "narrows_multiples",
    "narrows_pattern",
    "policy_to_gbnf",
    "prune",
    "satisfiable",
    "set_pace",
    "unpack",
    "working_seconds",
]
