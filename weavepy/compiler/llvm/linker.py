"""Links one kernel's ELF object file into an image that runs at the start of any page.

LLVM's own linkers would need LLVM in every process that loads a kernel. A kernel is one function
with constants, and calls little but libm, so linking it takes only the relocations below. The image
is the function, its constants, and a stub for each import, whose last word the loader fills in.
"""

import struct
from collections.abc import Callable

_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ["<4xIQ8xQQIIQ8x", "<IBBHQQ", "<QIIq"])
_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # types of section
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4  # their flags
_UNDEFINED = 0  # the section of an imported symbol
_STUB_BYTES = 16
_PAGE_BITS = 12

# From the 32 bits at a place, the target's offset and the place's, to the bits that belong there.
_Rule = Callable[[int, int, int], int]


class _Section:
    def __init__(self, elf: bytes, header: int) -> None:
        fields = _SECTION.unpack_from(elf, header)
        self.type, self.flags, offset, size, self.link, self.info, self.alignment = fields
        self.data = elf[offset : offset + size]


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise RuntimeError("a kernel is too large to link")
    return value & (1 << bits) - 1


def _distance(word: int, target: int, place: int) -> int:
    return _signed(target - place, 32)


def _branch(word: int, target: int, place: int) -> int:
    return word | _signed(target - place >> 2, 26)


def _page(word: int, target: int, place: int) -> int:
    pages = _signed((target >> _PAGE_BITS) - (place >> _PAGE_BITS), 21)
    return word | (pages & 3) << 29 | pages >> 2 << 5


def _within_page(scale: int) -> _Rule:
    return lambda word, target, place: word | target % (1 << _PAGE_BITS) // scale << 10


# By ELF's number for the machine: a jump through the word that follows, and the relocations.
_MACHINES: dict[int, tuple[bytes, dict[int, _Rule]]] = {
    62: (  # x86-64
        bytes.fromhex("ff2502000000 cccc"),  # jmp *2(%rip)
        {2: _distance, 4: _distance},  # PC32, PLT32
    ),
    183: (  # aarch64
        struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
        {
            261: _distance,  # PREL32
            275: _page,  # ADR_PREL_PG_HI21
            277: _within_page(1),  # ADD_ABS_LO12_NC
            278: _within_page(1),  # LDST8_ABS_LO12_NC, and so on
            284: _within_page(2),
            285: _within_page(4),
            286: _within_page(8),
            299: _within_page(16),
            282: _branch,  # JUMP26
            283: _branch,  # CALL26
        },
    ),
}


def link(elf: bytes) -> tuple[bytes, list[bytes]]:
    """The image, whose first byte is the function's, and the name of each stub's import."""
    identity, machine, table, count = struct.unpack_from("<6s12xH20xQ12xH", elf)
    if identity != b"\x7fELF\2\1" or machine not in _MACHINES:
        raise RuntimeError("weavepy compiles only for x86-64 and aarch64")
    stub, rules = _MACHINES[machine]
    sections = [_Section(elf, table + index * _SECTION.size) for index in range(count)]

    image, starts = bytearray(), {}
    for index, section in sorted(enumerate(sections), key=lambda x: not x[1].flags & _EXECUTABLE):
        if section.flags & _WRITABLE:
            raise RuntimeError("a kernel may have no variables of its own")
        if section.flags & _LOADED:
            image += bytes(-len(image) % (section.alignment or 1))
            starts[index] = len(image)
            image += section.data
    image += bytes(-len(image) % _STUB_BYTES)

    (symbols,) = (section for section in sections if section.type == _SYMBOL_TABLE)
    names, offsets, imports = sections[symbols.link].data, {}, []
    for number, (at, _, _, home, value, _) in enumerate(_SYMBOL.iter_unpack(symbols.data)):
        name = names[at : names.index(0, at)]
        if home in starts:
            offsets[number] = starts[home] + value
        elif home == _UNDEFINED and name:
            offsets[number] = len(image)
            image += stub.ljust(_STUB_BYTES, b"\0")
            imports.append(name)
        if name == b"kernel" and offsets[number] != 0:
            raise RuntimeError("a kernel must be the first function of its module")

    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(section.data):
                if kind not in rules:
                    raise RuntimeError(f"weavepy cannot link a relocation of type {kind}")
                place = starts[section.info] + offset
                (word,) = struct.unpack_from("<I", image, place)
                word = rules[kind](word, offsets[symbol] + addend, place)
                struct.pack_into("<I", image, place, word)
    return bytes(image), imports
