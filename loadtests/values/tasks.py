"""Tasks whose schemas say little about a value, or allow it several shapes."""

from loadtests.faithfulness.cases import STRING, TASKS, Task, record

ANY_OBJECT = {"type": "object"}

OPEN_TASKS = TASKS | {
    "json_object": Task(
        'List what to "pack".',
        ANY_OBJECT,
        [("Pack tea and jam.", {"pack": ["tea", "jam"]}), ("Pack a rope.", {"pack": ["rope"]})],
        ["Pack rice, oil and figs.", "Pack maps and boots.", "Pack a tent.", "Pack salt and soap.", "Pack nuts."],
    ),
    "union": Task(
        'Give the "op" and its "file" or "path".',
        {
            "anyOf": [
                record("file", "op", file=STRING, op={"const": "archive"}),
                record("op", "path", op={"const": "delete"}, path=STRING),
            ]
        },
        [("Archive a.txt", {"op": "archive", "file": "a.txt"}), ("Delete b.log", {"op": "delete", "path": "b.log"})],
        ["Archive c.txt", "Delete d.tmp", "Archive e.csv", "Archive f.md", "Delete g.bak"],
    ),
    "untyped items": Task(
        'Give the "row" as a list.',
        record("row", row={"type": "array"}),
        [("Ada, 36, true", {"row": ["Ada", 36, True]}), ("7, Bo, false", {"row": [7, "Bo", False]})],
        ["Cy, 51, false", "12, Di, true", "Ed, Flo, 3", "true, Gus, 90", "4, 5, Hal"],
    ),
}
