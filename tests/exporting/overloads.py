"""Check every overload that vkviz takes against its own definition, on PyTorch's test samples and on some of ours.

    python tests/exporting/overloads.py [--device] [NAME ...]

It needs vkviz, torch, executorch and expecttest. A call may be refused, with a reason; it must not be wrong.
"""

import itertools
import math
import sys
from collections import Counter, defaultdict
from contextlib import suppress

import executorch.backends.vulkan.custom_ops_lib  # noqa: F401 (registers operators)
import numpy as np
import torch
from further_calls import further_calls
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from vkviz.formats.aten.elements import ElementType

import vkviz
from vkviz.formats.aten import AtenName, known_overloads
from vkviz.formats.draft import Draft
from vkviz_runtime.graph import Format, Input, Ref

DTYPES = {torch.float32: 24, torch.int64: 6, torch.bool: 3, torch.float16: 3, torch.complex64: 3}  # and samples of each
MOST_ELEMENTS = 4096
# Their results are random, or not initialised.
UNDEFINED = ("empty", "dropout")

# Their further results are each kernel's own affair: the position of any among equals, and notes for the gradient.
FIRST_ALONE = ("topk", "embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")


class Recorder(TorchDispatchMode):
    """Sees each call, and the calls that it decomposes into."""

    def __init__(self):
        super().__init__()
        self.calls = defaultdict(dict)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.record(function, args, kwargs)
        with self:
            decomposed = function.decompose(*args, **kwargs)
        return function(*args, **kwargs) if decomposed is NotImplemented else decomposed

    def record(self, function, args, kwargs):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if all(each.layout == torch.strided and each.numel() <= MOST_ELEMENTS for each in tensors):
            outline = repr(tree_map_only(torch.Tensor, lambda each: (each.shape, each.dtype), (args, kwargs)))
            self.calls[function].setdefault(outline, copied((args, kwargs)))


def copied(tree):
    return tree_map_only(torch.Tensor, lambda each: each.detach().clone(memory_format=torch.contiguous_format), tree)


def sampled_calls(stems):
    """The samples of the operators with these names, and of the layers, with all that they decompose into."""
    seen = set()
    for info, dtype in itertools.product(op_db, DTYPES):
        name = info.name.rpartition(".")[2].removesuffix("_copy")
        is_wanted = name in NAMES if NAMES else name in stems or info.name.startswith(("nn.", "fft.rfft", "linalg.vec"))
        if is_wanted and dtype in info.supported_dtypes("cpu"):
            recorder = Recorder()
            for sample in spread(list(info.sample_inputs("cpu", dtype)), DTYPES[dtype]):
                with suppress(Exception), torch.inference_mode(), recorder:  # this mode keeps composites whole
                    info.op(sample.input, *sample.args, **sample.kwargs)
            for function, calls in recorder.calls.items():
                fresh = spread([outline for outline in calls if (function, outline) not in seen], DTYPES[dtype])
                seen.update((function, outline) for outline in fresh)
                yield from ((function, *calls[outline]) for outline in fresh)
    yield from ((function, args, {}) for function, args in further_calls())


def spread(items, most):
    return items[:: math.ceil(len(items) / most) or 1]


def stem_of(aten):
    return aten.plain.removesuffix("_copy")


def overload_named(name):
    with suppress(AttributeError):
        return getattr(getattr(getattr(torch.ops, name.namespace), name.name), name.overload)


def answers(sibling, function, args, kwargs):
    """The arguments for another overload of the same operator, and its results. Raises if it does not take them."""
    parameters = sibling._schema.arguments
    if any(isinstance(arg, bool) and "int" in str(each.type) for arg, each in zip(args, parameters, strict=False)):
        raise TypeError("a flag is no dim")
    kwargs = {
        key: value for key, value in kwargs.items() if key not in {each.name for each in parameters if each.is_out}
    }
    outs = {}
    if places := [each for each in parameters if each.is_out]:
        examples = function(*copied(args), **kwargs)
        examples = [examples] if len(places) == 1 else examples
        outs = {
            each.name: tree_map_only(torch.Tensor, torch.zeros_like, x)
            for each, x in zip(places, examples, strict=True)
        }
        kwargs = {key: value for key, value in kwargs.items() if key in {each.name for each in parameters}}
    results = sibling(*copied(args), **copied(kwargs), **outs)
    written = list(outs.values()) if results is None else results
    return kwargs, [torch.as_tensor(each) for each in tree_leaves(written) if each is not None]


def element_of(dtype):
    return ElementType.numbered({0: str(dtype).removeprefix("torch.")}, 0)


def array_of(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()


def run(name, args, kwargs, results, device):
    """Returns the results, or the reason for a refusal."""
    draft, inputs = Draft(), {}

    def plain(value):
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if isinstance(value, torch.Tensor):
            port = Input(draft.new_name("input"), element_of(value.dtype).spec(tuple(value.shape)))
            draft.inputs.append(port)
            inputs[port.name] = array_of(value)
            return Ref(port.name)
        return None if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format) else value

    positional, named = plain(args), {key: plain(value) for key, value in kwargs.items()}
    operands = [element_of(each.dtype) for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    types = [element_of(each.dtype) for each in results]
    translation = name.translator(positional, named, operands, types)
    for ref in draft.node("node", str(name), translation, [], [Format(each.dtype) for each in types]):
        draft.output(ref, draft.formats[ref.value].dtype)
    try:
        with vkviz.Session(draft.finish(), device=device) as session:
            return list(session.run(inputs).values())
    except vkviz.VkvizError as error:
        return str(error).rpartition("): ")[2]


def difference(got, expected, tolerance, count):
    for number, (ours, theirs) in enumerate(zip(got[:count], map(array_of, expected[:count]), strict=True)):
        if ours.shape != theirs.shape:
            return f"result {number} has shape {ours.shape}, not {theirs.shape}"
        ours, theirs = ours.astype(float), theirs.astype(float)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        if not np.allclose(ours, theirs, tolerance, tolerance * min(scale, 100), equal_nan=True):
            return f"result {number} is {ours.ravel()[:4]}, not {theirs.ravel()[:4]}"
    return ""


def spellings(sibling, args, kwargs):
    """A .pt2 leaves defaults out and names some arguments. A .pte has them all, in order."""
    parameters = [each for each in sibling._schema.arguments if not each.is_out]
    if len(parameters) > len(args) and len(parameters) == len(sibling._schema.arguments):
        yield args, kwargs
    yield [*args, *(kwargs.get(each.name, each.default_value) for each in parameters[len(args) :])], {}


def main(device):
    family = defaultdict(list)
    for name in map(AtenName.parse, known_overloads()):
        if overload_named(name) and not any(word in name.name for word in UNDEFINED):
            family[stem_of(name)].append(name)
    right, refused, wrong = Counter(), defaultdict(Counter), Counter()
    calls = (
        (name, *call) for call in sampled_calls(set(family)) for name in family[stem_of(AtenName.parse(str(call[0])))]
    )
    for name, function, args, kwargs in calls:
        sibling = overload_named(name)
        try:
            kwargs, expected = answers(sibling, function, args, kwargs)
        except Exception:  # it is not a call of this overload
            continue
        leaves = [each for each in tree_leaves((args, kwargs, expected)) if isinstance(each, torch.Tensor)]
        if any(isinstance(each, complex) for each in tree_leaves((args, kwargs))):
            continue
        if any(each.dtype == torch.bfloat16 or each.layout != torch.strided for each in leaves):
            continue
        tolerance = 2e-2 if any(each.dtype in (torch.float16, torch.complex32) for each in leaves) else 2e-4
        for spelling in spellings(sibling, args, kwargs):
            got = run(name, *spelling, expected, device)
            if isinstance(got, str):
                if any(each.is_complex() for each in leaves):  # few operators take those
                    continue
                refused[name][got] += 1
            elif complaint := difference(got, expected, tolerance, 1 if name.name in FIRST_ALONE else None):
                outline = tree_map_only(torch.Tensor, lambda each: f"{each.dtype}{list(each.shape)}", spelling)
                wrong[name] += 1
                if wrong[name] == 1:
                    print(f"WRONG {name}{outline}: {complaint}", flush=True)
            else:
                right[name] += 1
    for name, reasons in sorted(refused.items()):
        print(
            f"refused {name}, {reasons.total()} of {reasons.total() + right[name]}:",
            *(each for each, _ in reasons.most_common(3)),
            sep=" | ",
        )
    if not NAMES:
        print("never right:", *(name for names in family.values() for name in names if not right[name]))
    print(f"{right.total():,} calls of {len(right):,} overloads are right, and {wrong.total()} wrong")
    return bool(wrong)


if __name__ == "__main__":
    NAMES = [each for each in sys.argv[1:] if each != "--device"]
    torch.manual_seed(0)
    sys.exit(main(None if "--device" in sys.argv else "reference"))
