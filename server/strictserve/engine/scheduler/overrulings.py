"""Passes on to the front end where a mask overruled the model, for the requests that ask for it."""

from vllm.v1.engine import EngineCoreOutput
from vllm.v1.request import Request

from strictserve.core.generation import Overruling
from strictserve.engine.messages import PassReport, store_overrulings


class Overrulings:
    def __init__(self) -> None:
        self._watched: dict[str, tuple[Request, int, list[Overruling]]] = {}

    def watch(self, request: Request, opening_tokens: int) -> None:
        self._watched[request.request_id] = request, opening_tokens, []

    def are_wanted(self, request_ids: list[str]) -> bool:
        return not self._watched.keys().isdisjoint(request_ids)

    def add_to(self, output: EngineCoreOutput, report: PassReport) -> None:
        """Before a jump lengthens the output. What was measured past a rejected draft token is left out."""
        if (watched := self._watched.get(output.request_id)) is None:
            return
        request, opening_tokens, found = watched
        if measured := report.overrulings.get(output.request_id):
            kept = len(output.new_token_ids)
            start = opening_tokens + request.num_output_tokens - kept
            found += [each._replace(place=start + each.place) for each in measured if each.place < kept]
        if found:
            store_overrulings(output, found)

    def forget(self, request_id: str) -> None:
        self._watched.pop(request_id, None)
