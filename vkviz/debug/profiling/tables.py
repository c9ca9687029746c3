"""A profile as lines, for dispatches or their totals, and the columns that the command and the app both show."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from vkviz import wording
from vkviz.debug.profiling.costs import Cost, dispatch_cost, layout_change
from vkviz.debug.profiling.timing import Profile
from vkviz_runtime.trace.commands import Dispatch

NO_MODULE = "(no module)"


class Grouping(StrEnum):
    DISPATCH = "dispatch"
    NODE = "node"
    OPERATOR = "operator"
    MODULE = "module"  # each with the modules within it
    LAYOUT = "layout"  # only the dispatches that change one

    @property
    def titles(self) -> tuple[str, str]:
        """Of a line's name and its detail."""
        return {"dispatch": ("node", "shader"), "node": ("node", "op"), "layout": ("layout change", "")}.get(
            self, (self.value, "")
        )

    @property
    def is_in_running_order(self) -> bool:
        return self in (Grouping.DISPATCH, Grouping.NODE)


class Line(NamedTuple):
    name: str
    detail: str
    dispatches: tuple[int, ...]  # none if only the other Run has them
    ms: float = 0
    share: float = 0  # of all the dispatches' time
    cost: Cost = Cost(0, 0)
    least_ms: float = 0  # at the device's limits
    bound: str = ""  # the limit that accounts for most of that
    other_ms: float | None = None

    @property
    def gb_per_s(self) -> float:
        return _ratio(self.cost.nbytes / 1e6, self.ms)

    @property
    def gflop_per_s(self) -> float:
        return _ratio(self.cost.flops / 1e6, self.ms)

    @property
    def share_of_limit(self) -> float:
        return _ratio(self.least_ms, self.ms)


class Column(NamedTuple):
    title: str
    value: Callable[[Line], float]
    wording: Callable[[float], str]

    def text(self, line: Line) -> str:
        return self.wording(value) if (value := self.value(line)) else ""


def _rate(value: float) -> str:
    if value < 0.01:
        return "<0.01"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


TIME = Column("time", lambda line: line.ms, wording.duration)
_RATES = Column("GB/s", lambda line: line.gb_per_s, _rate), Column("GFLOP/s", lambda line: line.gflop_per_s, _rate)
TIME_COLUMNS = [TIME, Column("share", lambda line: line.share, "{:.1%}".format)]
COLUMNS = [
    *TIME_COLUMNS,
    *_RATES,
    Column("of limit", lambda line: line.share_of_limit, "{:.0%}".format),
]
OTHER_COLUMNS = [
    Column("other", lambda line: line.other_ms or 0, wording.duration),
    Column("ratio", lambda line: _ratio(line.other_ms or 0, line.ms), "×{:.2f}".format),
]


class _Key(NamedTuple):
    name: str
    detail: str = ""
    repeat: int = 0  # tells equals apart


def lines(measured: Profile, grouping: Grouping, other: Profile | None = None) -> list[Line]:
    """In running order. What only the other Run has comes last."""
    groups, total = _groups(measured, grouping), sum(measured.gpu_ms.values())
    others = {key: sum(times.values()) for key, times in _groups(other, grouping).items()} if other else {}
    own = (_line(measured, key, times, total)._replace(other_ms=others.get(key)) for key, times in groups.items())
    return [*own, *(Line(key.name, key.detail, (), other_ms=ms) for key, ms in others.items() if key not in groups)]


def summary(measured: Profile) -> str:
    total = sum(measured.gpu_ms.values())
    changes = sum(line.ms for line in lines(measured, Grouping.LAYOUT))
    call, alone = map(wording.duration, (measured.latency_ms, total))
    if measured.program:
        return f"{call} a replay, with the host's writes; {alone} in dispatches of {measured.program.whose_shaders}"
    return f"{call} a call; {alone} in dispatches; {_ratio(changes, total):.0%} changing layouts"


def limits(measured: Profile) -> str:
    if not measured.peaks:
        return "no rates, as a capture's bindings do not tell how much a dispatch moves"
    gb_per_s, gflop_per_s, empty_ms = measured.peaks
    return f"{_rate(gb_per_s)} GB/s, {_rate(gflop_per_s)} GFLOP/s, {wording.duration(empty_ms)} a launch"


def described(line: Line) -> list[str]:
    title = f"{line.name} · {line.detail}"
    if not line.dispatches:
        return [title, "only in the other run"]
    rates = [f"{text} {each.title}" for each in _RATES if (text := each.text(line))]
    if not line.bound:
        return [title, wording.duration(line.ms)]
    limit = f"{line.share_of_limit:.0%} of the {line.bound} limit"
    return [title, ", ".join([wording.duration(line.ms), *rates]), f"{wording.amount(line.cost.nbytes)} moved; {limit}"]


def _line(measured: Profile, key: _Key, times: dict[int, float], total: float) -> Line:
    ms, (name, detail, _) = sum(times.values()), key
    line = Line(name, detail or wording.counted(len(times), "dispatch", "es"), tuple(times), ms, _ratio(ms, total))
    if not (measured.plan and measured.peaks):
        return line
    costs = [dispatch_cost(measured.plan, index) for index in times]
    least: dict[str, float] = {}
    for cost in costs:
        bound, ms = max(measured.peaks.least_ms(cost).items(), key=lambda item: item[1])
        least[bound] = least.get(bound, 0) + ms
    whole = Cost(*map(sum, zip(*costs, strict=True)))
    return line._replace(cost=whole, least_ms=sum(least.values()), bound=max(least, key=least.__getitem__))


def _groups(measured: Profile, grouping: Grouping) -> dict[_Key, dict[int, float]]:
    """The milliseconds of each group's dispatches."""
    groups: dict[_Key, dict[int, float]] = {}
    for index, dispatch, key in _keys(measured, grouping):
        if (ms := measured.gpu_ms.get(dispatch)) is not None:
            groups.setdefault(key, {})[index] = ms
    return groups


def _keys(measured: Profile, grouping: Grouping) -> Iterator[tuple[int, Dispatch, _Key]]:
    """They mean the same in any plan of the graph."""
    seen: Counter[tuple[str, str]] = Counter()
    for index, each in enumerate(measured.trace.commands):
        if not isinstance(each, Dispatch):
            continue
        if grouping is Grouping.DISPATCH:
            seen[each.node, each.shader.name] += 1
            yield index, each, _Key(each.node, each.shader.name, seen[each.node, each.shader.name])
        elif grouping is Grouping.NODE:
            yield index, each, _Key(each.node, each.op)
        elif grouping is Grouping.MODULE:
            path = _module_path(measured, index) or [NO_MODULE]
            yield from ((index, each, _Key(".".join(path[: depth + 1]))) for depth in range(len(path)))
        elif grouping is Grouping.OPERATOR:
            yield index, each, _Key(each.op)
        elif measured.plan and (change := layout_change(measured.plan, index)):
            yield index, each, _Key(change)


def _module_path(measured: Profile, index: int) -> Sequence[str]:
    """In a capture, the program's debug labels stand for modules."""
    if measured.program and not measured.plan:
        return measured.program.capture.labels.get(index, ())
    node = measured.plan and measured.plan.inference.graph.nodes_by_name.get(measured.trace.commands[index].node)
    return node.module.split(".") if node and node.module else ()


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0
