"""How large a schema may be. Past any of these it is refused at once, rather than compiled slowly."""

SCHEMA_BYTES = 4 * 2**20
DEPTH = 64
SUBSCHEMAS = 50_000
ENUM_VALUES = 20_000
ALTERNATIVES = 4096
STEPS = 1_000_000
GRAMMAR_RULES = 200_000
CHAINED_RULES = 30_000
