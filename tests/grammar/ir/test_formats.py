import json
from base64 import b64decode
from random import Random

import pydantic
import pytest
from jsonschema import Draft202012Validator

from strictserve_grammar.ir.scalars import StringSet
from tests.grammar.ir.engine import Terminal

CHECKER = Draft202012Validator.FORMAT_CHECKER
EXAMPLES = {
    "date": (["2024-02-29", "2000-02-29", "0001-12-31"], ["2023-02-29", "1900-02-29", "0000-01-01", "2024-04-31"]),
    "time": (["23:59:59.123Z", "00:00:00-08:00"], ["24:00:00Z", "12:00:00", "23:59:60Z"]),
    "date-time": (["1985-04-12T23:20:50.52Z", "1996-12-19t16:39:57+01:00"], ["1985-04-12 23:20:50Z"]),
    "time-local": (["23:59:59.123", "00:00:00"], ["24:00:00", "12:00", "12:00:00Z", "12:00:00+01:00"]),
    "date-time-local": (["1985-04-12T23:20:50"], ["1985-04-12T23:20:50Z", "2023-02-29T10:00:00", "1985-04-12"]),
    "duration": (["P1Y2M3DT4H5M6S", "PT36H", "P2W"], ["P", "PT", "P1D2H", "P1Y2W"]),
    "email": (["a.b+c@example.co.uk", "a" * 64 + "@b.c"], ["a..b@c.de", "example.com", "a@-b.com", "a" * 65 + "@b.c"]),
    "idn-email": (["a@example.com"], ["a"]),
    "hostname": (["localhost", "a-b.example.com"], ["-a.com", "a..b", "a" * 64, "a." * 127 + "a", ""]),
    "idn-hostname": (["example.com"], ["xn--a.com"]),
    "ipv4": (["192.168.0.255"], ["256.0.0.1", "01.2.3.4"]),
    "ipv6": (["::", "::1", "1::", "2001:db8::8a2e:370:7334", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["1::2::3", ":1"]),
    "uri": (["https://u:p@example.com:80/a%20b?q=1#f", "urn:a:7", "file:///a", "http://[::1]/"], ["a", "http://a b"]),
    "uri-reference": (["", "../a", "/a:b", "//host", "#f", "a:b"], ["a b", "%zz", "#a#b"]),
    "iri": (["https://é.example/ü"], ["é"]),
    "iri-reference": (["ü/é"], ["\\"]),
    "uri-template": (["/a/{b}{?c,d*}"], ["{a"]),
    "json-pointer": (["", "/a~0/~1/"], ["a", "/~2"]),
    "relative-json-pointer": (["0", "10/a", "2#"], ["01", "/a"]),
    "regex": ([r"^(?:a|[b\d_]+)*\.x{2,10}$", "[a-z]"], ["(", "a**", "[z-a]", "a{2,1}"]),
    "uuid": (["2EB8AA08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08aa9811eab4aa73b441d16380"]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_format_takes_the_valid_and_refuses_the_invalid(name):
    terminal = Terminal(StringSet.from_format(name))
    valid, invalid = EXAMPLES[name]
    assert [text for text in valid + invalid if terminal.takes(text)] == valid


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() & CHECKER.checkers.keys()))
def test_jsonschema_agrees_with_a_format_and_its_complement(name):
    members, random = StringSet.from_format(name), Random(0)
    for text in map(json.loads, Terminal(members).samples(random, 40)):
        assert CHECKER.conforms(text, name), text
        place = random.randrange(len(text) + 1)
        for changed in (text[:place] + other + text[place + 1 :] for other in ["", "0", "\n", "é", " ", "_", "٣"]):
            assert changed not in (~members if CHECKER.conforms(changed, name) else members), changed


@pytest.mark.parametrize(
    "kind", [pydantic.UUID1, pydantic.UUID4, pydantic.IPvAnyAddress, pydantic.IPvAnyInterface, pydantic.IPvAnyNetwork]
)
def test_pydantic_parses_its_own_formats(kind):
    adapter = pydantic.TypeAdapter(kind)
    for text in Terminal(StringSet.from_format(adapter.json_schema()["format"])).samples(Random(0), 40):
        adapter.validate_json(text)


def test_base64_decodes():
    for text in Terminal(StringSet.from_format("base64")).samples(Random(0), 20):
        b64decode(json.loads(text), validate=True)


def test_other_formats_are_annotations():
    assert StringSet.from_format("path") is None
