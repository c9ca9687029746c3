"""Ways to damage a file. Each takes its bytes and a `random.Random`, and gives other bytes.

A changed byte mostly hits a weight, a checksum or the syntax. So each format is also changed in its own terms, and
written again as a well-formed file.
"""

import io
import json
import zipfile
import zlib

import numpy as np

ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 4, 5, 7, 9, 64, 255, 2**16, 2**31 - 1]
ODD_TEXTS = ["", "x", "x:1", "output_0", "../x", "/", "é\n", "\0", "x" * 300]
ODD_VALUES = [
    None,
    True,
    2**31,
    2**63 - 1,
    2**70,
    0.5,
    1e308,
    [],
    [0],
    [[1]],
    [None],
    {},
    {"ref": "x"},
    {"float": "nan"},
]


def of_bytes(whole, random):
    at = random.randrange(len(whole))
    match random.randrange(5):
        case 0:
            return whole[:at]
        case 1:
            return whole[:at] + random.randbytes(random.randrange(3)) + whole[at + random.randrange(5) :]
    return whole[:at] + bytes([random.choice([0, 1, 5, 48, 57, 127, 128, 255, whole[at] ^ 1])]) + whole[at + 1 :]


def of_words(whole, random):
    """In flatbuffers and SPIR-V, a small 32-bit number is an index, a size or an offset. A weight seldom is one."""
    words = np.frombuffer(whole, "<i4", len(whole) // 4).copy()
    small = np.flatnonzero((words != 0) & (words > -10) & (words < 2**18))
    for at in random.choices(small, k=random.choice([1, 1, 2])):
        words[at] = random.choice(
            [words[at] ^ 1, words[at] ^ 2, words[random.choice(small)], random.choice(ODD_NUMBERS)]
        )
    return words.tobytes() + whole[words.nbytes :]


def of_gfxr(whole, random):
    """Its blocks stay whole. One is lost, repeated or moved, or has another handle, size or count."""
    start = 16 + 8 * int.from_bytes(whole[12:16], "little")
    header, blocks = whole[:start], []
    while start < len(whole):
        blocks.append(whole[start : (start := start + 12 + int.from_bytes(whole[start : start + 8], "little"))])
    for _ in range(random.choice([1, 2, 4])):
        block, way = blocks.pop(at := random.randrange(len(blocks))), random.randrange(8)
        if way == 0:
            blocks.insert(random.randrange(len(blocks)), block)
        elif way == 1:
            blocks[at:at] = [block, block]
        elif way > 2:
            blocks.insert(at, block[:12] + of_words(block[12:], random))
    return header + b"".join(blocks)


def of_json(whole, random):
    document = json.loads(whole)
    places = list(_places(document))
    holder, key = random.choice(places)
    old, way = holder[key], random.randrange(10)
    if way == 0:
        del holder[key]
    elif way == 1 and isinstance(holder, list):
        holder.insert(key, old)
    elif way < 5:  # a value that is right elsewhere
        holder[key] = json.loads(json.dumps(random.choice([each[at] for each, at in places if at == key])))
    elif way < 8 and isinstance(old, int | str):
        holder[key] = random.choice(ODD_TEXTS if isinstance(old, str) else [old - 1, old + 1, *ODD_NUMBERS])
    else:
        holder[key] = random.choice([*ODD_VALUES, 1, "x"])
    return json.dumps(document).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])


def of_onnx(whole, random, message="ModelProto"):
    import onnx

    model = getattr(onnx, message).FromString(whole)
    fields = list(_fields(model))
    message, field = random.choice(fields)
    old, is_list = getattr(message, field.name), field.is_repeated
    if random.random() < 0.1 or (field.message_type and not is_list):
        message.ClearField(field.name)
    elif is_list and (field.message_type or random.random() < 0.3):
        at = random.randrange(len(old))
        old.pop(at) if random.random() < 0.5 else old.append(old[at])
    else:
        elsewhere = getattr(random.choice([each for each, other in fields if other is field]), field.name)
        new = random.choice(elsewhere) if is_list else elsewhere
        if random.random() < 0.6 and not field.enum_type:
            odd = {str: ODD_TEXTS, bytes: [b"", b"x", b"\xff" * 8], float: [0.0, -1.0, np.inf, np.nan]}
            new = random.choice(odd.get(type(new), ODD_NUMBERS))
        old.__setitem__(random.randrange(len(old)), new) if is_list else setattr(message, field.name, new)
    return model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type and field.name not in ("metadata_props", "value_info"):  # they would take most turns
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def of_pt2(whole, random):
    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    texts = [name for name in members if name.endswith(".json") and len(members[name]) > 20]
    if random.random() < 0.9:
        (name,) = random.choices(texts, [len(members[each]) for each in texts])
        members[name] = random.choice([of_bytes, *[of_json] * 9])(members[name], random)
    else:
        name = random.choice([name for name in members if members[name]])
        content = members.pop(name)
        members |= random.choice([{}, {name: of_bytes(content, random)}])
    return _zipped(members, random)


def _zipped(members, random, comment=b""):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", random.choice([zipfile.ZIP_STORED] * 4 + [zipfile.ZIP_DEFLATED])) as archive:
        archive.comment = comment
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def of_npy(whole, random):
    if random.random() < 0.5:
        end = whole.index(b"}") + 1
        return of_bytes(whole[:end], random) + whole[end:]
    array, packed = np.load(io.BytesIO(whole)), io.BytesIO()
    others = [array.T, array[None], array.ravel()[1:], np.full_like(array, 99), np.zeros(()), np.zeros((0, 3))]
    others += [array.astype(each) for each in (">f8", "?", "<u8", "<c8", "<U3", "O")]
    np.save(packed, random.choice(others))
    return packed.getvalue()


def of_npz(whole, random):
    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        members, pointer = (
            {name: archive.read(name) for name in archive.namelist()},
            json.loads(archive.comment or "{}"),
        )
    if not pointer:  # NumPy's own
        name = random.choice(list(members))
        return _zipped(members | {name: of_npy(members[name], random)}, random)
    start, size = pointer["header"]
    header = zlib.decompress(whole[start : start + size])
    if random.random() < 0.6:
        header = of_json(header, random)
    else:
        name = random.choice(list(members))
        members[name] = of_npy(members[name], random)
    header = zlib.compress(header)
    return header + _zipped(members, random, json.dumps(pointer | {"header": [0, len(header)]}).encode())


def of_safetensors(whole, random):
    end = 8 + int.from_bytes(whole[:8], "little")
    if random.random() < 0.6:
        table = json.loads(whole[8:end])
        table["__metadata__"]["vkviz"] = of_json(table["__metadata__"]["vkviz"], random).decode()
        text = json.dumps(table).encode()
    else:
        text = of_json(whole[8:end], random)
    return len(text).to_bytes(8, "little") + text + whole[end:]
