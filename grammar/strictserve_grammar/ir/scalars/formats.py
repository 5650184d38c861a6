"""The formats that are enforced, each as two patterns that match whole strings.

The first holds only strings that the specification and the jsonschema package both accept. The second holds every
string that either accepts; it is what `not` must stay clear of.
"""

from functools import cache

from strictserve_grammar.ir.scalars.patterns import whole_term
from strictserve_grammar.ir.scalars.terms import Term

_ANY = r"[\s\S]*"
_HEX = "[0-9a-fA-F]"

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_LOCAL_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,12}})?"
_TIME = f"{_LOCAL_TIME}(?:[Zz]|[+-]{_CLOCK})"
_LOOSE_DATE = f"(?:{_DATE}|0000-[0-9]{{2}}-[0-9]{{2}})"
_LOOSE_LOCAL_TIME = rf"{_CLOCK}:[0-6][0-9](?:\.[0-9]+)?"
_LOOSE_TIME = rf"{_LOOSE_LOCAL_TIME}(?:[Zz]|[+-]{_CLOCK})\n?"

_N = "[0-9]{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION = f"P(?:(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)(?:{_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = _HEX + "{1,4}"


def _ipv6() -> str:
    def groups(most: int) -> str:
        return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?" if most else ""

    options = [f"(?:{_GROUP}:){{7}}{_GROUP}", f"(?:{_GROUP}:){{6}}{_IPV4}"]
    for before in range(8):
        head = f"(?:{_GROUP}:){{{before}}}:" if before else "::"
        dotted = f"|(?:{_GROUP}:){{0,{5 - before}}}{_IPV4}" if before <= 5 else ""
        options.append(f"{head}(?:{groups(7 - before)}{dotted})")
    return "(?:" + "|".join(options) + ")"


_IPV6 = _ipv6()
_IPV4_NETWORK = r"0\.0\.0\.0/0|" + "|".join(
    rf"{_OCTET}(?:\.{_OCTET}){{{octets - 1}}}(?:\.0){{{4 - octets}}}/(?:{'|'.join(map(str, range(8 * octets, 33)))})"
    for octets in range(1, 5)
)
_IPV6_NETWORK = f"::/0|{_IPV6}/128|" + "|".join(f"(?:{_GROUP}:){{1,{count}}}:/{16 * count}" for count in range(1, 8))
_IPV4_INTERFACE = f"{_IPV4}(?:/(?:3[0-2]|[12]?[0-9]))?"
_IPV6_INTERFACE = f"{_IPV6}(?:/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"

_ALNUM = "[a-zA-Z0-9]"
_INNER = "[a-zA-Z0-9-]"
_LABEL = f"{_ALNUM}(?:{_INNER}{{0,61}}{_ALNUM})?"


def _labels(longest: int) -> str:
    """As many labels of this length as fit in 253 characters. Counting the whole as well overruns llguidance."""
    # Hyphens in the third and fourth place mark Punycode, which no grammar can check.
    start = f"{_INNER}(?:{_ALNUM}{_INNER}|-{_ALNUM})"
    label = f"{_ALNUM}(?:(?:{_INNER}{{0,2}}|{start}{_INNER}{{0,{longest - 5}}}){_ALNUM})?"
    return rf"{label}(?:\.{label}){{0,{254 // (longest + 1) - 1}}}"


_HOSTNAME = "|".join(map(_labels, (63, 41, 24, 11)))
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
# RFC 5321 ends the part before the @ at 64 characters, which also stops a model that loops there.
_EMAIL = rf"(?=[^@]{{1,64}}@){_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+"

_PERCENT = f"%{_HEX}{{2}}"
_PLAIN = "a-zA-Z0-9._~!$&'()*+,;="
_WIDE = r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"


def _reference(letters: str, address: str, relative: bool) -> str:
    def one_of(more: str) -> str:
        return f"(?:[{letters}{more}-]|{_PERCENT})"

    authority = f"//(?:{one_of(':')}*@)?(?:{one_of('')}*|\\[{address}\\])(?::[0-9]{{0,5}})?"
    path, tail = f"(?:/{one_of(':@/')}*)?", f"(?:\\?{one_of(':@/?')}*)?(?:#{one_of(':@/?')}*)?"
    rootless = f"{one_of(':@')}{one_of(':@/')}*"
    scheme = "[a-zA-Z][a-zA-Z0-9+.-]*:"
    if relative:
        return f"(?:(?:{scheme})?(?:{authority}{path}|/(?:{rootless})?|)|{scheme}{rootless}|{one_of('@')}+{path}){tail}"
    return f"{scheme}(?:{authority}{path}|/?(?:{rootless})?){tail}"


_FULL_IPV6 = f"(?:{_GROUP}:){{7}}{_GROUP}"
_URI_CHARS = rf"[{_PLAIN}:@/?#%\[\]-]*\n?"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*:"

_VARIABLE = r"[a-zA-Z0-9_]+(?:\.[a-zA-Z0-9_]+)*(?::[1-9][0-9]{0,2}|\*)?"
_TEMPLATE = rf"(?:[!#$&(-;=?-\[\]_a-z~{_WIDE}]|{_PERCENT}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
_POINTER = "(?:/(?:[^~]|~[01])*)?"


def _regex() -> str:
    escape = r"\\[dDsSwWnrt.*+?^$|(){}\[\]\\/]"
    member = rf"[^\\\[\]^&~|-]|{escape}|\\-|a-[b-z]|A-[B-Z]|0-[1-9]|1-[2-9]"
    atom = rf"[^\\.*+?^$|(){{}}\[\]]|\.|{escape}|\[\^?(?:{member})+-?\]"
    count = r"(?:(?:[*+?]|\{[0-9]{1,3},?\}|\{[01],[1-9][0-9]{0,2}\}|\{[2-9],[1-9][0-9]{1,2}\})\??)?"
    expression = rf"(?:(?:{atom}){count}|[$^|])*"
    for _ in range(2):
        expression = rf"(?:(?:{atom}|\((?:\?:)?{expression}\)){count}|[$^|])*"
    return expression


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(digit: str) -> str:
    return f"(?:{digit}{{4}})*(?:{digit}{{2}}==|{digit}{{3}}=)?"


_FORMATS = {
    "date": (_DATE, _LOOSE_DATE),
    "time": (_TIME, _LOOSE_TIME),
    "date-time": (f"{_DATE}[Tt]{_TIME}", f"{_LOOSE_DATE}[Tt]{_LOOSE_TIME}"),
    # OpenAPI's registry has these two, for a time on the clock that names no zone.
    "time-local": (_LOCAL_TIME, _LOOSE_LOCAL_TIME),
    "date-time-local": (f"{_DATE}[Tt]{_LOCAL_TIME}", f"{_LOOSE_DATE}[Tt]{_LOOSE_LOCAL_TIME}"),
    "duration": (_DURATION, f"[+-]?P{_ANY}"),
    "email": (_EMAIL, f"{_ANY}@{_ANY}"),
    "idn-email": (_EMAIL, f"{_ANY}@{_ANY}"),
    "hostname": (_HOSTNAME, r"(?:[a-zA-Z0-9.-]|[^\x00-\x7f])+\n?"),
    "idn-hostname": (_HOSTNAME, r"(?:[a-zA-Z0-9.-]|[^\x00-\x7f])+"),
    "ipv4": (_IPV4, _IPV4),
    "ipv6": (_IPV6, _IPV6),
    "uri": (_reference(_PLAIN, _IPV6, relative=False), _SCHEME + _URI_CHARS),
    "uri-reference": (_reference(_PLAIN, _IPV6, relative=True), _URI_CHARS),
    "iri": (_reference(_PLAIN + _WIDE, _FULL_IPV6, relative=False), _SCHEME + _ANY),
    "iri-reference": (_reference(_PLAIN + _WIDE, _FULL_IPV6, relative=True), _ANY),
    "uri-template": (_TEMPLATE, _ANY),
    "json-pointer": (_POINTER, _POINTER),
    "relative-json-pointer": (f"(?:0|[1-9]{{1,8}}0?)(?:#|{_POINTER})", rf"[^\x00-/:-\x7f]{_ANY}"),
    "regex": (_regex(), _ANY),
    "uuid": (_uuid(_HEX, _HEX), r"(?:[\s\S]{8}-)(?:[\s\S]{4}-){3}" + _ANY),
    # Pydantic's own. Validators take them as annotations, but Pydantic checks them when it parses the answer.
    **{f"uuid{version}": (_uuid(str(version), "[89abAB]"), _ANY) for version in range(1, 9)},
    "ipvanyaddress": (f"{_IPV4}|{_IPV6}", _ANY),
    "ipv4interface": (_IPV4_INTERFACE, _ANY),
    "ipv6interface": (_IPV6_INTERFACE, _ANY),
    "ipvanyinterface": (f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}", _ANY),
    "ipv4network": (_IPV4_NETWORK, _ANY),
    "ipv6network": (_IPV6_NETWORK, _ANY),
    "ipvanynetwork": (f"{_IPV4_NETWORK}|{_IPV6_NETWORK}", _ANY),
    "base64": (_base64("[a-zA-Z0-9+/]"), _ANY),
    "base64url": (_base64("[a-zA-Z0-9_-]"), _ANY),
}


def format_terms(name: str) -> tuple[Term, Term] | None:
    """The inner and the outer term, or None for a format that is only an annotation."""
    return _compile(name) if name in _FORMATS else None


@cache
def _compile(name: str) -> tuple[Term, Term]:
    inner, outer = _FORMATS[name]
    return whole_term(inner), whole_term(outer)
