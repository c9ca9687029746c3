"""`torch.cond`, `while_loop`, `scan` and `map`, whose bodies are given what they read as further arguments."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from vkviz.formats.draft import Call, Draft, call
from vkviz.formats.pt2.arguments import names_in
from vkviz.formats.pt2.schema import Body, Node, untag
from vkviz_runtime.graph import Ref, Region

Inline = Callable[[Body, Sequence[Any]], list[Any]]  # adds a body's nodes, and gives its results
Translated = tuple[Call, tuple[Region, ...]]


class Bodies:
    """Each method takes the arguments of PyTorch's operator."""

    def __init__(self, draft: Draft, name: str, inline: Inline) -> None:
        self._draft, self._name, self._inline = draft, name, inline

    def cond(self, condition: Any, then: Body, otherwise: Body, operands: list[Any]) -> Translated:
        def branch(body: Body) -> Region:
            return self._draft.region([], lambda: self._inline(body, operands))

        return call("if", condition=_one(condition)), (branch(then), branch(otherwise))

    def while_loop(self, test: Body, body: Body, carried: list[Any], more: list[Any]) -> Translated:
        """The test is made before the loop, and again at the end of each round."""
        (first,) = self._inline(test, [*carried, *more])
        own = self._inputs("carried", carried)

        def one_round() -> list[Any]:
            following = self._inline(body, [*own, *more])
            return [*self._inline(test, [*following, *more]), *following]

        counting = [Ref(self._draft.unique(f"{self._name}.{part}")) for part in ("round", "condition")]
        return call("loop", *carried, condition=_one(first)), (self._draft.region([*counting, *own], one_round),)

    def scan(self, body: Body, carried: list[Any], scanned: list[Any], more: list[Any]) -> Translated:
        own = [*self._inputs("carried", carried), *self._inputs("slice", scanned)]
        region = self._draft.region(own, lambda: self._inline(body, [*own, *more]))
        return call("scan_loop", *carried, *scanned, dims=[0] * len(scanned)), (region,)

    def map(self, body: Body, scanned: list[Any], more: list[Any]) -> Translated:
        return self.scan(body, [], scanned, more)

    def _inputs(self, stem: str, given: list[Any]) -> list[Ref]:
        return [Ref(self._draft.new_name(f"{self._name}.{stem}")) for _ in given]


def _one(condition: Any) -> Any:
    return Ref(condition.value, as_list=False) if isinstance(condition, Ref) else condition


HIGHER_ORDER: dict[str, Callable[..., Translated]] = {
    "higher_order.cond": Bodies.cond,
    "higher_order.while_loop": Bodies.while_loop,
    "higher_order.scan": Bodies.scan,
    "higher_order.map_impl": Bodies.map,
}


def is_control(node: Node) -> bool:
    """One with further arguments, or with a constant among its results, stays an operator that vkviz lacks."""
    method = HIGHER_ORDER.get(node.target.removeprefix("torch.ops."))
    if method is None or len(node.inputs) != len(inspect.signature(method).parameters) - 1:
        return False
    return all(names_in(each) or untag(each)[0] == "as_none" for each in node.outputs)
