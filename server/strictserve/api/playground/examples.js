// Short and closed, so that a small model on a CPU answers each in seconds.

export const EXAMPLES = [
  {
    name: "Extract a record",
    kind: "schema",
    prompt: "Ada Okafor, 34, is a nurse in Leeds. She works nights.",
    source: `{
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "city": {"type": "string", "maxLength": 40},
    "job": {"enum": ["teacher", "nurse", "engineer", "other"]},
    "works_nights": {"type": "boolean"}
  },
  "required": ["name", "age", "city", "job", "works_nights"]
}`,
  },
  {
    name: "Quote the input",
    kind: "schema",
    prompt: "Book a table at The Old Mill in Leeds for Ada Okafor.",
    source: `{
  "type": "object",
  "properties": {
    "restaurant": {"type": "string", "x-verbatim": true},
    "city": {"type": "string", "x-verbatim": true},
    "guest": {"type": "string", "x-verbatim": true}
  },
  "required": ["restaurant", "city", "guest"]
}`,
  },
  {
    name: "Triage, with probabilities",
    kind: "schema",
    scores: true,
    prompt: "Triage this ticket: I was billed twice for my order. Please refund the second payment.",
    source: `{
  "type": "object",
  "properties": {
    "team": {"enum": ["billing", "shipping", "technical"]},
    "priority": {"enum": ["low", "medium", "high"]},
    "wants_refund": {"type": "boolean"},
    "summary": {"type": "string", "maxLength": 80}
  },
  "required": ["team", "priority", "wants_refund", "summary"]
}`,
  },
  {
    name: "A schema with mistakes",
    kind: "schema",
    prompt: "Describe the novel Frankenstein, from 1818.",
    source: `{
  "type": "object",
  "properties": {
    "title": {"type": "string"},
    "year": {"type": "integer", "minimum": 1450, "maximum": 2100},
    "genres": {
      "type": "array",
      "items": {"enum": ["horror", "science fiction", "romance"]}
    }
  },
  "requierd": ["title", "year"]
}`,
  },
  {
    name: "A date",
    kind: "regex",
    prompt: "Apollo 11 landed on the Moon on July 20, 1969. Give the date.",
    source: String.raw`The date is (19|20)\d\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])\.`,
  },
  {
    name: "A query",
    kind: "grammar",
    prompt: "Write SQL for the names of the users who are older than 30.",
    source: `root   ::= "SELECT " column " FROM " table " WHERE " test ";"
test   ::= column " " ("<" | ">" | "=") " " [0-9]{1,4}
column ::= "name" | "email" | "age"
table  ::= "users" | "orders"`,
  },
  {
    name: "Fill in a sentence",
    kind: "template",
    prompt: "Describe Tom, my cat. He is a cat of 3 years.",
    source: `{
  "text": "{name} is a {animal}, and is {age} years old.",
  "slots": {
    "name": {"regex": "[A-Z][a-z]{1,12}"},
    "animal": {"choice": ["cat", "dog", "parrot"]},
    "age": {"regex": "[0-9]{1,2}"}
  }
}`,
  },
  {
    name: "A capital",
    kind: "choice",
    prompt: "What is the capital of France?",
    source: "Lyon\nMarseille\nParis",
  },
  {
    name: "A safe command",
    kind: "shell",
    prompt: "Show the last 5 commits.",
    source: `{
  "commands": {
    "git log": {
      "flags": ["--oneline"],
      "options": {"-n": "[0-9]{1,3}"},
      "required": ["-n"]
    },
    "ls": {"flags": ["-l", "-a"]}
  }
}`,
  },
];
