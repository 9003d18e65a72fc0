"""The modules of a folder of csrc use one another in one direction only.

A module is NAME.c with NAME.h. It uses another if it includes that one's header, or if its object
needs a symbol that the other's defines.
"""

import os
import re
import shutil
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest
from support import ROOT, run_command

CC = os.environ.get("CC", "cc")
pytestmark = pytest.mark.skipif(
    not (shutil.which(CC) and shutil.which("nm")), reason="needs a C compiler and nm"
)

# For each folder, the uses that may run against the order: {(user, used): {header or symbol}}.
# The folder's page in docs/ says why each must.
FOLDERS = {
    "platform": {},
    "scheduler": {},
    "openmp": {},
}


def find_uses(folder, scratch):
    """Maps each (user, used) pair of modules to the headers and symbols that make it so."""
    uses = defaultdict(set)
    for path in folder.glob("*.[ch]"):
        for name in re.findall(rf'#\s*include "(?:{folder.name}/)?(\w+)\.h"', path.read_text()):
            if name != path.stem and (folder / f"{name}.h").exists():
                uses[path.stem, name].add(f"{name}.h")

    flags = ["-std=c11", "-D_GNU_SOURCE", f"-I{folder.parent}", f"-I{ROOT}/csrc/include"]
    run_command([CC, "-c", *flags, *folder.glob("*.c")], cwd=scratch)
    objects = [path.name for path in scratch.glob("*.o")]
    listing = run_command(["nm", "-A", "-P", "-g", *objects], cwd=scratch).stdout
    symbols = re.findall(r"^(\w+)\.o: (\S+) (\w)", listing, re.M)
    definers = {symbol: module for module, symbol, kind in symbols if kind not in "Uvw"}
    for module, symbol, _ in symbols:
        if definers.get(symbol, module) != module:
            uses[module, definers[symbol]].add(symbol)
    return dict(uses)


def find_cycle(uses):
    """The uses along one cycle, or none."""
    sorter = TopologicalSorter()
    for user, used in uses:
        sorter.add(user, used)
    try:
        sorter.prepare()
    except CycleError as error:
        modules = error.args[1]
        return {pair: uses[pair] for pair in zip(modules[1:], modules, strict=False)}
    return {}


@pytest.mark.parametrize("name", FOLDERS)
def test_no_modules_use_one_another_in_a_circle(name, tmp_path):
    uses = find_uses(ROOT / "csrc" / name, tmp_path)
    assert uses
    assert {pair: uses.pop(pair, None) for pair in FOLDERS[name]} == FOLDERS[name]
    assert find_cycle(uses) == {}


def test_a_cycle_is_found_through_headers_and_symbols(tmp_path):
    folder = tmp_path / "part"
    folder.mkdir()
    (folder / "low.h").write_text("enum { ONE = 1 };\n")
    (folder / "low.c").write_text("int high(void);\nint low(void) { return high(); }\n")
    (folder / "high.c").write_text('#include "part/low.h"\nint high(void) { return ONE; }\n')
    cycle = find_cycle(find_uses(folder, tmp_path))
    assert cycle == {("high", "low"): {"low.h"}, ("low", "high"): {"high"}}
