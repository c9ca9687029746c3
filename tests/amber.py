"""Run the compute scripts of Amber, in AmberScript or VkScript, as Traces."""

import re
import subprocess
from contextlib import closing
from typing import NamedTuple

import numpy as np

from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.spirv.module import Module
from vkviz_runtime.spirv.reflection import reflect
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Dispatch, Shader
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.descriptors import TEXEL_FORMATS
from vkviz_runtime.trace.trace import Resource, Trace

AMBER_EPSILON = 1e-6
SHADER = re.compile(r"^SHADER (\w+) (\S+) (\S+)(?: TARGET_ENV (\S+))?[^\n]*\n(.*?)^END\b", re.MULTILINE | re.DOTALL)
SECTION = re.compile(r"^\[([a-z ]+)\] *$", re.MULTILINE)
GLSL_NUMBERS = {"int": "int32", "uint": "uint32", "float": "float32", "double": "float64"}
VECTOR_PREFIXES = {"": "float", "i": "int", "u": "uint", "d": "double"}


class UnfitScriptError(Exception):
    """It asks for something that this reader, the tools here or a Trace cannot give."""


class DataType(NamedTuple):
    dtype: np.dtype
    rows: int = 1

    @classmethod
    def named(cls, name):
        if match := re.fullmatch(r"(?:vec|mat\dx)(\d)<(\w+)>", name):
            return cls(cls.named(match[2]).dtype, int(match[1]))
        if match := re.fullmatch(r"([iud]?)vec(\d)", name):
            return cls(cls.named(VECTOR_PREFIXES[match[1]]).dtype, int(match[2]))
        return cls(np.dtype(GLSL_NUMBERS.get(name, name.removesuffix("_t"))))

    def numbers(self, words):
        bits = np.dtype(f"u{self.dtype.itemsize}")
        numbers = []
        for word in words:
            if self.dtype == np.float16 and not word.startswith("0x"):  # Amber cuts off what does not fit
                numbers.append((np.float32(word).view(np.uint32) >> 13 << 13).view(np.float32))
            elif self.dtype.kind == "f" and not word.startswith("0x"):
                numbers.append(self.dtype.type(word))
            else:
                whole = int(word, 16) if "0x" in word else int(word.partition(".")[0])
                numbers.append(bits.type(whole % 256**bits.itemsize).view(self.dtype))
        return np.array(numbers, self.dtype)

    def places(self, count):
        """Three components take the room of four."""
        return np.arange(count) + (np.arange(count) // 3 if self.rows == 3 else 0)

    def packed(self, numbers):
        padded = np.zeros(len(numbers) // 3 * 4 if self.rows == 3 else len(numbers), self.dtype)
        padded[self.places(len(numbers))] = numbers
        return padded.view(np.uint8)


def compiled(language, source, target):
    if language == "GLSL":
        command = ["glslc", "-fshader-stage=compute", f"--target-spv={target}", "--target-env=vulkan1.2"]
    else:
        command = ["spirv-as", "--target-env", target]
    result = subprocess.run([*command, "-", "-o", "-"], input=source.encode(), capture_output=True, check=False)
    if result.returncode:
        raise UnfitScriptError(f"{command[0]} refuses its shader: {result.stderr.decode().strip().splitlines()[0]}")
    return Shader("amber", spirv=result.stdout)


def run_commands(device, resources, commands, contents):
    with closing(Connection(Vulkan(device).open)) as connection:
        connection.load(Trace(resources, commands))
        connection.executor.write(contents)
        connection.executor.run(0, len(commands))
        return connection.executor.read(resources)


def lines_of(text):
    return [words for line in text.replace("\\\n", " ").splitlines() if (words := line.partition("#")[0].split())]


def after(words, key, default=None):
    return words[words.index(key) + 1] if key in words else default


class Pipeline:
    def __init__(self):
        self.shader, self.bindings, self.push, self.specialisation = None, {}, None, {}


class Script:
    def __init__(self, path, device):
        self._path, self._device = path, device
        self._contents, self._types, self._images = {}, {}, {}

    def run(self):
        text = self._path.read_text(errors="replace")
        if text.startswith("#!amber"):
            self._run_amber_script(text)
        else:
            _, *parts = SECTION.split(text)
            self._run_vk_script(dict(zip(parts[::2], parts[1::2], strict=True)))

    def _run_amber_script(self, text):
        shaders = {
            name: compiled(kind, code, target or "spv1.0") for _, name, kind, target, code in SHADER.findall(text)
        }
        pipelines, lines = {}, iter(lines_of(SHADER.sub("", text)))
        for words in lines:
            match words:
                case ["BUFFER", name, "DATA_TYPE", kind, *rest]:
                    while "DATA" in rest and rest[-1] != "END":
                        rest += next(lines)
                    self._types[name] = DataType.named(kind)
                    self._contents[name] = self._types[name].packed(self._initial(kind, rest))
                case ["IMAGE", name, "FORMAT", kind, "DIM_2D", "WIDTH", width, "HEIGHT", height, "FILL", "0"]:
                    (texels,) = (each for each in TEXEL_FORMATS.values() if each.name == kind)
                    self._images[name] = image = Resource.image(texels, (int(width), int(height), 1), 2)
                    self._contents[name] = np.zeros(image.raw_shape, image.dtype.numpy)
                case ["PIPELINE", "compute", name]:
                    pipeline = pipelines[name] = Pipeline()
                case ["ATTACH", name, *rest]:
                    pipeline.shader = shaders[name]
                    for _, number, _, kind, value in zip(*[iter(rest)] * 5, strict=True):
                        pipeline.specialisation[int(number)] = DataType.named(kind).numbers([value]).tobytes()
                case ["BIND", "BUFFER", name, "AS", "push_constant"]:
                    pipeline.push = name
                case ["BIND", "BUFFER" | "BUFFER_ARRAY", *rest]:
                    slot = int(after(rest, "DESCRIPTOR_SET")), int(after(rest, "BINDING"))
                    pipeline.bindings[slot] = rest[: rest.index("AS")], int(after(rest, "OFFSET", 0))
                case ["RUN", name, *groups]:
                    self._dispatch(pipelines[name], groups)
                case ["EXPECT", name, *rest]:
                    self._expect(name, rest)
                case [
                    "DEVICE_FEATURE"
                    | "DEVICE_PROPERTY"
                    | "DEVICE_EXTENSION"
                    | "INSTANCE_EXTENSION"
                    | "SUBGROUP"
                    | "FULLY_POPULATED",
                    _,
                ]:
                    pass  # the interpreter always fills its subgroups, and keeps denormals
                case ["END"]:
                    pass
                case _:
                    raise UnfitScriptError(f"no Trace can state {' '.join(words)}")

    def _initial(self, kind, words):
        data_type = DataType.named(kind)
        if "DATA" in words:
            return data_type.numbers(words[words.index("DATA") + 1 : -1])
        if "FILE" in words:
            lines = lines_of((self._path.parent / words[-1]).read_text())
            return data_type.numbers([word for line in lines for word in line])
        count = int(after(words, "SIZE")) * data_type.rows * (int(kind[3]) if kind.startswith("mat") else 1)
        first, step = data_type.numbers(
            [after(words, "FILL") or after(words, "SERIES_FROM"), after(words, "INC_BY", "0")]
        )
        return first + step * np.arange(count).astype(data_type.dtype)

    def _expect(self, name, words):
        content = self._contents[name]
        match words:
            case ["EQ_BUFFER", other]:
                np.testing.assert_array_equal(content.view(np.uint8), self._contents[other].view(np.uint8))
            case ["IDX", x, y, "SIZE", width, height, "EQ_RGBA", *colour]:
                assert (content[0, int(y) :, int(x) :][: int(height), : int(width)] == list(map(int, colour))).all()
            case ["IDX", offset, "TOLERANCE", tolerance, "EQ", *numbers]:
                self._probe(name, self._types[name], offset, numbers, tolerance)
            case ["IDX", offset, "EQ", *numbers]:
                self._probe(name, self._types[name], offset, numbers)
            case _:
                raise UnfitScriptError(f"this reader lacks EXPECT {' '.join(words)}")

    def _probe(self, name, data_type, offset, words, tolerance=str(AMBER_EPSILON)):
        expected = data_type.numbers(words)
        rest = self._contents[name][int(offset) :]
        got = np.frombuffer(rest, data_type.dtype, len(rest) // expected.itemsize)[data_type.places(len(expected))]
        if data_type.dtype.kind != "f":
            np.testing.assert_array_equal(got, expected)
        elif tolerance.endswith("%"):
            np.testing.assert_allclose(got, expected, rtol=float(tolerance[:-1]) / 100)
        else:
            np.testing.assert_allclose(got, expected, rtol=0, atol=float(tolerance))

    def _run_vk_script(self, sections):
        pipeline = Pipeline()
        target = "spv1.4" if "VK_KHR_spirv_1_4" in sections.get("require", "") else "spv1.0"
        pipeline.shader = compiled("SPIRV-ASM", sections["compute shader spirv"], target)
        for words in lines_of(sections["test"]):
            match words:
                case ["ssbo", slot, "subdata", kind, offset, *numbers] | [
                    "uniform",
                    "ubo",
                    slot,
                    kind,
                    offset,
                    *numbers,
                ]:
                    self._place(self._bound(pipeline, slot), kind, offset, numbers)
                case ["ssbo", slot, size]:
                    self._place(self._bound(pipeline, slot), "uint8", size, [])
                case ["uniform", kind, offset, *numbers]:
                    pipeline.push = "push"
                    self._place("push", kind, offset, numbers)
                case ["compute", "entrypoint", name]:
                    pipeline.shader = pipeline.shader._replace(entry_point=name)
                case ["compute", *groups]:
                    self._dispatch(pipeline, groups)
                case ["probe", "ssbo", kind, slot, offset, "==", *numbers]:
                    self._probe(self._bound(pipeline, slot), DataType.named(kind), offset, numbers)
                case _:
                    raise UnfitScriptError(f"this reader lacks {' '.join(words)}")

    @staticmethod
    def _bound(pipeline, slot):
        place = tuple(map(int, slot.split(":") if ":" in slot else (0, slot)))
        pipeline.bindings[place] = [str(place)], 0
        return str(place)

    def _place(self, name, kind, offset, words):
        data_type, before = DataType.named(kind), self._contents.get(name, np.zeros(0, np.uint8))
        added = data_type.packed(data_type.numbers(words))
        content = self._contents[name] = np.pad(before, (0, max(int(offset) + len(added) - len(before), 0)))
        content[int(offset) :][: len(added)] = added

    def _dispatch(self, pipeline, groups):
        interface = reflect(Module(pipeline.shader.spirv), pipeline.specialisation, pipeline.shader.entry_point)
        types = {(each.set, each.binding): each.type for each in interface.descriptors}
        bindings = tuple(
            Binding(name, Access.READ_WRITE, slot[1], slot[0], offset, type=types[slot], element=element)
            for slot, (names, offset) in pipeline.bindings.items()
            for element, name in enumerate(names)
            if slot in types
        )
        push = self._contents[pipeline.push].tobytes() if pipeline.push else b""
        size = tuple(int(count) * each for count, each in zip(groups, interface.local_size, strict=True))
        dispatch = Dispatch(
            pipeline.shader, bindings, size, interface.local_size, Arguments({}, push, pipeline.specialisation)
        )
        resources = {name: Resource.of_bytes(len(each)) for name, each in self._contents.items()} | self._images
        self._contents = run_commands(self._device, resources, [dispatch], self._contents)


def compute_scripts(folder):
    """Those that have no other kind of shader. A template is no script."""
    for path in sorted(folder.rglob("*.amber")):
        stages = set(re.findall(r"^(?:SHADER |\[)(\w+)(?: \S+ [A-Z]| shader)", path.read_text(errors="replace"), re.M))
        if stages == {"compute"} and path.stem != "template":
            yield path
