"""Runs the kernels of each unit for bfloat16 on any CPU, by emulating the instructions it lacks."""

from contextlib import contextmanager
from unittest import mock

from weavepy.compiler.kernels import bfloat16, products
from weavepy.compiler.llvm.builder import Builder
from weavepy.compiler.llvm.target import DotUnit, current_target, dot_unit
from weavepy.compiler.tuning import tuned

_ROW_BYTES = 64


class Emulating(Builder):
    """An AMX register is a stack slot, which starts as NaN."""

    def call(self, name, arguments, type, lanes=1):
        if not name.startswith("llvm.x86."):
            return super().call(name, arguments, type, lanes)
        instruction = name.removeprefix("llvm.x86.").replace(".", "_")
        return getattr(self, instruction)(*arguments)

    def avx512bf16_dpbf16ps_512(self, total, *factors):
        words = [self.reinterpret(x, "i32") for x in factors]
        for opcode, operand in ("and", -0x10000), ("shl", 16):
            terms = [self.reinterpret(self.binary(opcode, x, operand), "float") for x in words]
            total = self.binary("fadd", total, self.binary("fmul", *terms))
        return total

    def ldtilecfg(self, config):
        self.config = config
        self.tiles = [self.variable(self.constant(-1, "i32", 256)) for _ in range(8)]

    def sttilecfg(self, place):
        self.store(place, self.constant(0, "i8", _ROW_BYTES))

    def tilezero(self, tile):
        self.store(self.tiles[int(tile.ref)], self.constant(0, "i32", 256))

    def tileloadd64(self, tile, start, stride):
        with self._rows(tile) as row:
            self.store(self._row(tile, row), self.load(self._at(start, row, stride), "i32", 16))

    tileloaddt164 = tileloadd64

    def tilestored64(self, tile, start, stride):
        with self._rows(tile) as row:
            self.store(self._at(start, row, stride), self.load(self._row(tile, row), "i32", 16))

    def tdpbf16ps(self, c, a, b):
        with self._rows(c) as row, self._rows(b) as k:
            pair = self.splat(self.load(self._at(self._row(a, row), k, 4), "i32"), 16)
            total, pairs = (self.load(self._row(*x), "float", 16) for x in ((c, row), (b, k)))
            self.store(self._row(c, row), self.avx512bf16_dpbf16ps_512(total, pair, pairs))

    def _rows(self, tile):
        """As many as are configured, or none unless they have the width that is emulated."""
        number = int(tile.ref)
        rows = self.convert("zext", self.load(self.offset(self.config, 48 + number), "i8"), "i64")
        width = self.load(self.offset(self.config, 16 + 2 * number), "i16")
        return self.loop(0, self.select(self.compare("eq", width, _ROW_BYTES), rows, 0))

    def _row(self, tile, row):
        return self._at(self.tiles[int(tile.ref)], row, _ROW_BYTES)

    def _at(self, start, index, stride):
        return self.offset(start, self.binary("mul", index, stride))


@contextmanager
def using(name):
    """What is planned inside uses this unit: the real one, if it is this CPU's."""
    unit, host = DotUnit[name], current_target()
    if unit in (DotUnit.NONE, dot_unit(host)):
        with tuned(dot_unit=unit):
            yield
        return
    # LLVM splits vectors that are too wide. The new size of L3 keeps cached kernels apart.
    wide = host._replace(vector_bytes=64, registers=32, l3_bytes=host.l3_bytes + 1)
    with (
        tuned(dot_unit=unit, target=wide),
        mock.patch.object(bfloat16, "Builder", Emulating),
        mock.patch.object(products, "Builder", Emulating),
    ):
        yield
