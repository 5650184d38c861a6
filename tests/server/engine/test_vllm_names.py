"""mypy does not follow vLLM, so these tests stand in for it where our hooks reach into vLLM."""

import ast
from importlib.util import find_spec
from pathlib import Path

from tests.server.engine import vllm_names

INSTALLED = Path(find_spec("vllm").origin).parents[1]
# Members of named tuples, torch, os and a fast tokenizer, and the one method that we add to vLLM's core.
NOT_VLLMS = {"_replace", "_asdict", "_fields", "_C", "_exit", "post_processor", "original", "pass_cost"}


def reached_names(tree):
    """The members of other objects that a module writes, calls through `super()`, or reads though they are private."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute) or node.attr.startswith("__") or ast.unparse(node.value) == "self":
            continue
        if node.attr.startswith("_") or not isinstance(node.ctx, ast.Load) or ast.unparse(node.value) == "super()":
            yield node.attr


def own_names(tree):
    """The members that a module's classes declare, or set on `self`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.Assign | ast.AnnAssign):
                    yield from vllm_names.defined_names(member)
                elif isinstance(member, ast.FunctionDef) and member.name.startswith("_"):
                    yield member.name


def test_the_installed_vllm_has_every_name_that_we_use():
    assert vllm_names.missing_names(INSTALLED) == []


def test_a_renamed_member_and_a_deleted_module_are_found(tmp_path):
    file = Path("vllm/v1/request.py")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text((INSTALLED / file).read_text().replace("self.drop_stale_output", "self.drops"))
    missing = vllm_names.missing_names(tmp_path)
    assert [name for name in missing if "v1.request:" in name] == ["vllm.v1.request:Request.drop_stale_output"]
    assert "vllm.v1.core.sched.scheduler:Scheduler" in missing


def test_every_member_that_we_write_or_override_is_listed():
    modules = vllm_names.our_modules()
    known = NOT_VLLMS | {name for members in vllm_names.MEMBERS.values() for name in members.split()}
    known |= {name for tree in modules.values() for name in own_names(tree)}
    unlisted = {(path, name) for path, tree in modules.items() for name in reached_names(tree) if name not in known}
    assert not unlisted, "Add these to MEMBERS in vllm_names.py."


def test_only_the_seam_touches_the_private_names_of_vllms_scheduler():
    private = {name for members in vllm_names.MEMBERS.values() for name in members.split() if name.startswith("_")}
    guarded = private | set(vllm_names.MEMBERS["v1.request:Request"].split())
    modules = {path: tree for path, tree in vllm_names.our_modules().items() if path.startswith("scheduler/")}
    assert [path for path, tree in modules.items() if guarded & set(reached_names(tree))] == ["scheduler/seam.py"]
