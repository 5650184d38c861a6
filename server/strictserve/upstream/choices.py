"""Makes a draft a valid choice: its text, or its calls with their names and arguments."""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from strictserve.constraints import Constraint, as_constraint
from strictserve.generation import Call, CallPiece, Delta
from strictserve.tasks import all_or_none
from strictserve.tools.offer import Offer, Tool
from strictserve.upstream import faults
from strictserve.upstream.drafts import Draft, DraftCall
from strictserve.upstream.mender import Mended, Mender
from strictserve.upstream.repair.changes import Change
from strictserve.upstream.repair.values import folded
from strictserve.upstream.writer import Setting


@dataclass(frozen=True)
class Wanted:
    content: Constraint | None
    offer: Offer | None
    setting: Setting
    finishes_cut: bool = True


@dataclass
class Choice:
    delta: Delta
    changes: list[dict[str, Any]] = field(default_factory=list)
    refusal: str = ""
    is_filtered: bool = False


def require_substance(draft: Draft, wanted: Wanted) -> None:
    """With nothing to enforce, a refusal or a limit that was too low is passed on as it came."""
    is_held = bool(wanted.content or wanted.offer)
    is_refused = bool(draft.refusal) or draft.finish_reason == "content_filter"
    if is_refused and is_held:
        raise faults.refused(draft.refusal)
    if not (draft.text.strip() or (draft.calls if is_held else is_refused or draft.is_cut)):
        raise faults.empty(draft.is_cut)


def as_it_came(draft: Draft) -> Choice:
    delta = Delta(draft.text, reasoning=draft.reasoning)
    if draft.finish_reason:
        delta.finish_reason = "length" if draft.is_cut else "stop"
    return Choice(delta, [], draft.refusal, draft.finish_reason == "content_filter")


class ChoiceMaker:
    def __init__(self, mender: Mender, wanted: Wanted, draft: Draft) -> None:
        self._mender = mender
        self._wanted = wanted
        self._draft = draft
        self._choice = as_it_came(draft)

    async def make(self) -> Choice:
        draft, offer, delta = self._draft, self._wanted.offer, self._choice.delta
        if draft.is_cut and not self._wanted.finishes_cut:
            customs = {tool.name for tool in offer.tools if tool.is_custom} if offer else set()
            self._set_calls([(call, call.name, call.name in customs, call.input) for call in draft.calls if offer])
        elif offer and (calls := await self._calls(offer)):
            await self._mend_calls(calls)
            if self._wanted.content and delta.text.strip():
                self._note([Change("stripped", was=delta.text)])
            delta.text = "" if self._wanted.content else delta.text
            delta.finish_reason, delta.closed_early = "tool_calls", delta.closed_early or draft.is_cut
        else:
            if not offer:
                self._note([Change("removed", was=_as_text(call)) for call in draft.calls])
            if self._wanted.content:
                await self._mend_content(self._wanted.content)
        return self._choice

    async def _mend_content(self, content: Constraint) -> None:
        draft, delta = self._draft, self._choice.delta
        text = draft.text if draft.text.strip() else draft.calls[0].input
        mended = await self._mend(content, text, draft.is_cut, may_refuse=True)
        self._note(mended.changes)
        delta.text, delta.slots, delta.finish_reason = mended.text, mended.slots, "stop"
        delta.closed_early |= draft.is_cut

    async def _calls(self, offer: Offer) -> list[tuple[DraftCall, Tool]]:
        """Each call that stays, and the tool that it means."""
        draft, calls = self._draft, self._draft.calls
        if offer.required and not calls:
            written = await self._mender.calls_in(draft.text, draft.is_cut) or [("", draft.text)]
            calls = [DraftCall(None, name, arguments) for name, arguments in written]
            self._note([Change("converted", was=draft.text)])
            self._choice.delta.text = ""
        known = [(call, tool) for call in calls if (tool := _tool_named(call.name, offer))]
        if calls and not known and (offer.required or not draft.text.strip()):
            known = [(calls[0], await self._chosen_tool(calls[0], offer))]
        known = known if offer.parallel else known[:1]
        stays = {id(call) for call, _ in known}
        self._note([Change("removed", was=_as_text(call)) for call in calls if id(call) not in stays])
        return known

    async def _chosen_tool(self, call: DraftCall, offer: Offer) -> Tool:
        tools = {tool.name: tool for tool in offer.callable}
        if len(tools) == 1:
            return offer.callable[0]
        names = as_constraint("choice", list(tools), "tools")
        return tools[(await self._mend(names, f"{call.name} {call.input}", False, may_refuse=False)).text]

    async def _mend_calls(self, calls: list[tuple[DraftCall, Tool]]) -> None:
        async def mend(call: DraftCall, tool: Tool) -> Mended:
            if tool.input is None:
                return Mended(call.input)
            if not (tool.is_custom or call.input.strip()):  # How some APIs spell no arguments.
                mended = await self._mend(tool.input, "{}", False, may_refuse=False)
                return Mended(mended.text, [Change("converted", was=call.input), *mended.changes])
            is_last = not self._draft.calls or call is self._draft.calls[-1]
            is_prose = not (self._draft.calls and (tool.is_custom or "{" in call.input))
            return await self._mend(tool.input, call.input, self._draft.is_cut and is_last, may_refuse=is_prose)

        inputs = await all_or_none(mend(call, tool) for call, tool in calls)
        whole = list(zip(calls, inputs, strict=True))
        for number, ((call, tool), mended) in enumerate(whole):
            renamed = [Change("renamed", was=call.name)] if call.name not in (tool.name, "") else []
            self._note([*renamed, *([] if call.name else [Change("added")]), *mended.changes], call=number)
        self._set_calls([(call, tool.name, tool.is_custom, mended.text) for (call, tool), mended in whole])

    def _set_calls(self, calls: list[tuple[DraftCall, str, bool, str]]) -> None:
        used, pieces = set[str](), []
        for number, (call, name, is_custom, text) in enumerate(calls):
            used.add(call_id := call.id if call.id and call.id not in used else f"call_{uuid.uuid4().hex[:24]}")
            pieces.append(CallPiece(Call(number, call_id, name, is_custom), text, is_first=True, is_last=True))
        self._choice.delta.calls = pieces

    async def _mend(self, constraint: Constraint, text: str, is_cut: bool, may_refuse: bool) -> Mended:
        mended = await self._mender.mend(self._wanted.setting, constraint, text, is_cut, may_refuse)
        self._choice.delta.closed_early |= mended.closed_early
        return mended

    def _note(self, changes: list[Change], **place: int) -> None:
        self._choice.changes += [{**place, **change.as_json()} for change in changes]


def _tool_named(name: str, offer: Offer) -> Tool | None:
    exact = [tool for tool in offer.callable if tool.name == name]
    alike = exact or [tool for tool in offer.callable if folded(tool.name) == folded(name.removeprefix("functions."))]
    return alike[0] if len(alike) == 1 else None


def _as_text(call: DraftCall) -> str:
    return json.dumps({"name": call.name, "arguments": call.input}, ensure_ascii=False)
