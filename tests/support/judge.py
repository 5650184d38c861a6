"""An independent verdict on a document, from the jsonschema package with formats checked and decimals exact."""

import decimal
import json
from typing import Any

from jsonschema import Draft202012Validator, validators
from referencing import Registry


def fault(schema: Any, text: bytes) -> str | None:
    """What is wrong with the document, if anything."""
    try:
        document = json.loads(text.decode(), parse_float=_exact, object_pairs_hook=_without_repeats)
    except ValueError as error:
        return str(error)
    exact_schema = json.loads(json.dumps(schema), parse_float=_exact)
    draft = validators.validator_for(exact_schema, default=Draft202012Validator)
    validator = draft(exact_schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)
    with decimal.localcontext(prec=2000):
        return next((error.message for error in validator.iter_errors(document)), None)


def _exact(numeral: str) -> int | decimal.Decimal:
    number = decimal.Decimal(numeral)
    return int(number) if number == number.to_integral_value() else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)
