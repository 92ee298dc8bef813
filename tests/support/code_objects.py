"""What an AMD code object says of its kernel, read from the file as HIP's loader reads it."""

import struct

_NOTE_SECTION = 7
_AMDGPU_METADATA = 32


def kernel_of(image):
    (table,), (size, count) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<HH", image, 0x3A)
    for section in range(count):
        _, kind, _, _, at, length = struct.unpack_from("<IIQQQQ", image, table + section * size)
        end = at + length
        while kind == _NOTE_SECTION and at < end:
            name, content, note = struct.unpack_from("<III", image, at)
            at += 12 + name + -name % 4
            if note == _AMDGPU_METADATA:
                metadata = _unpack(iter(image[at : at + content]))
                return metadata["amdhsa.kernels"][0] | {"target": metadata["amdhsa.target"]}
            at += content + -content % 4
    raise AssertionError("the code object has no metadata")


def _unpack(stream):
    """The part of MessagePack that the note uses."""

    def take(count):
        return bytes(next(stream) for _ in range(count))

    def number(count):
        return int.from_bytes(take(count), "big")

    tag = next(stream)
    if tag < 0x80:
        return tag
    if tag < 0x90 or tag == 0xDE:
        return {_unpack(stream): _unpack(stream) for _ in range(number(2) if tag == 0xDE else tag & 15)}
    if tag < 0xA0 or tag == 0xDC:
        return [_unpack(stream) for _ in range(number(2) if tag == 0xDC else tag & 15)]
    if tag < 0xC0 or tag == 0xD9:
        return take(number(1) if tag == 0xD9 else tag & 31).decode()
    return tag == 0xC3 if tag in (0xC2, 0xC3) else number({0xCC: 1, 0xCD: 2, 0xCE: 4}[tag])
