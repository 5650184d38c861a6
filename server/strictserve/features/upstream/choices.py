"""Makes the upstream's response a valid choice: its text, or its calls with their names and arguments."""

import json
import uuid
from dataclasses import replace

from strictserve.chat.tools.config import Tool, ToolConfig
from strictserve.core.constraints import Constraint, as_constraint
from strictserve.core.generation import Call, CallPiece, Delta
from strictserve.core.tasks import all_or_none
from strictserve.features.upstream import errors
from strictserve.features.upstream.outgoing import UpstreamRequest
from strictserve.features.upstream.repair.changes import Change
from strictserve.features.upstream.repair.values import folded
from strictserve.features.upstream.repairer import Repaired, Repairer
from strictserve.features.upstream.responses import UpstreamCall, UpstreamResponse


def require_substance(response: UpstreamResponse, is_held: bool) -> None:
    """With nothing to enforce, a refusal or a limit that was too low is passed on as it came."""
    is_refused = bool(response.refusal) or response.finish_reason == "content_filter"
    if is_refused and is_held:
        raise errors.refused(response.refusal)
    if not (response.text.strip() or (response.calls if is_held else is_refused or response.is_cut)):
        raise errors.empty(response.is_cut)


def as_it_came(response: UpstreamResponse) -> Delta:
    delta = Delta(
        response.text, finish_reason=response.finish_reason, reasoning=response.reasoning, refusal=response.refusal
    )
    return replace(delta, changes=[], extra_content=response.extra_content) if response.finish_reason else delta


class ChoiceMaker:
    def __init__(self, repairer: Repairer, request: UpstreamRequest, response: UpstreamResponse) -> None:
        self._repairer = repairer
        self._request = request
        self._content = request.conversation.answer_constraint
        self._response = response
        self._choice = as_it_came(response)

    async def make(self) -> Delta:
        response, tool_config, delta = self._response, self._request.conversation.tool_config, self._choice
        if response.is_cut and not self._request.finishes_cut:
            customs = {tool.name for tool in tool_config.tools if tool.is_custom} if tool_config else set()
            self._set_calls(
                [(call, call.name, call.name in customs, call.input) for call in response.calls if tool_config]
            )
        elif tool_config and (calls := await self._calls(tool_config)):
            await self._repair_calls(calls)
            if self._content and delta.text.strip():
                self._note([Change("stripped", was=delta.text)])
            delta.text = "" if self._content else delta.text
            delta.finish_reason, delta.closed_early = "tool_calls", delta.closed_early or response.is_cut
        else:
            if not tool_config:
                self._note([Change("removed", was=_as_text(call)) for call in response.calls])
            if self._content:
                await self._repair_content(self._content)
        return self._choice

    async def _repair_content(self, content: Constraint) -> None:
        response, delta = self._response, self._choice
        text = response.text if response.text.strip() else response.calls[0].input
        repaired = await self._repair(content, text, response.is_cut, may_refuse=True)
        self._note(repaired.changes)
        delta.text, delta.slots, delta.finish_reason = repaired.text, repaired.slots, "stop"
        delta.closed_early |= response.is_cut

    async def _calls(self, tool_config: ToolConfig) -> list[tuple[UpstreamCall, Tool]]:
        """Each call that stays, and the tool that it means."""
        response, calls = self._response, self._response.calls
        if tool_config.required and not calls:
            written = await self._repairer.calls_in(response.text, response.is_cut) or [("", response.text)]
            calls = [UpstreamCall(None, name, arguments) for name, arguments in written]
            self._note([Change("converted", was=response.text)])
            self._choice.text = ""
        known = [(call, tool) for call in calls if (tool := _tool_named(call.name, tool_config))]
        if calls and not known and (tool_config.required or not response.text.strip()):
            known = [(calls[0], await self._chosen_tool(calls[0], tool_config))]
        known = known if tool_config.parallel else known[:1]
        stays = {id(call) for call, _ in known}
        self._note([Change("removed", was=_as_text(call)) for call in calls if id(call) not in stays])
        return known

    async def _chosen_tool(self, call: UpstreamCall, tool_config: ToolConfig) -> Tool:
        tools = {tool.name: tool for tool in tool_config.callable}
        if len(tools) == 1:
            return tool_config.callable[0]
        names = as_constraint("choice", list(tools), "tools")
        return tools[(await self._repair(names, f"{call.name} {call.input}", False, may_refuse=False)).text]

    async def _repair_calls(self, calls: list[tuple[UpstreamCall, Tool]]) -> None:
        async def repair(call: UpstreamCall, tool: Tool) -> Repaired:
            if tool.input is None:
                return Repaired(call.input)
            if not (tool.is_custom or call.input.strip()):  # How some APIs spell no arguments.
                repaired = await self._repair(tool.input, "{}", False, may_refuse=False)
                return Repaired(repaired.text, [Change("converted", was=call.input), *repaired.changes])
            is_last = not self._response.calls or call is self._response.calls[-1]
            is_prose = not (self._response.calls and (tool.is_custom or "{" in call.input))
            return await self._repair(tool.input, call.input, self._response.is_cut and is_last, may_refuse=is_prose)

        inputs = await all_or_none(repair(call, tool) for call, tool in calls)
        whole = list(zip(calls, inputs, strict=True))
        for number, ((call, tool), repaired) in enumerate(whole):
            renamed = [Change("renamed", was=call.name)] if call.name not in (tool.name, "") else []
            self._note([*renamed, *([] if call.name else [Change("added")]), *repaired.changes], call=number)
        self._set_calls([(call, tool.name, tool.is_custom, repaired.text) for (call, tool), repaired in whole])

    def _set_calls(self, calls: list[tuple[UpstreamCall, str, bool, str]]) -> None:
        used, pieces = set[str](), []
        for number, (call, name, is_custom, text) in enumerate(calls):
            extra = call.extra_content
            if not (number or extra):
                # Gemini signs only a turn's first call, and refuses a history whose first call has no signature.
                # So where a repair has removed that call, or made one from text, the signature moves.
                extra = (self._response.calls[0] if self._response.calls else self._response).extra_content
            used.add(call_id := call.id if call.id and call.id not in used else f"call_{uuid.uuid4().hex[:24]}")
            pieces.append(CallPiece(Call(number, call_id, name, is_custom, extra), text, is_first=True, is_last=True))
        self._choice.calls = pieces

    async def _repair(self, constraint: Constraint, text: str, is_cut: bool, may_refuse: bool) -> Repaired:
        repaired = await self._repairer.repair(self._request, constraint, text, is_cut, may_refuse)
        self._choice.closed_early |= repaired.closed_early
        return repaired

    def _note(self, changes: list[Change], **place: int) -> None:
        self._choice.changes = [*(self._choice.changes or ()), *({**place, **change.as_json()} for change in changes)]


def _tool_named(name: str, tool_config: ToolConfig) -> Tool | None:
    exact = [tool for tool in tool_config.callable if tool.name == name]
    alike = exact or [
        tool for tool in tool_config.callable if folded(tool.name) == folded(name.removeprefix("functions."))
    ]
    return alike[0] if len(alike) == 1 else None


def _as_text(call: UpstreamCall) -> str:
    return json.dumps({"name": call.name, "arguments": call.input}, ensure_ascii=False)
