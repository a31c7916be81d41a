"""The layers of the C++ code depend on each other one way."""

import graphlib
import re

import pytest
from helpers import ROOT

CSRC = ROOT / "csrc"
# What each folder may include besides itself. A layer calls a higher one only through a hook of its own.
BELOW = {
    "runtime": set(),
    "kernels": {"runtime"},
    "device": {"runtime"},
    "record": {"runtime", "device"},
    "execute": {"runtime", "device", "record"},
    "python": {"runtime", "kernels", "device", "record", "execute"},
}
INCLUDES = {
    str(path.relative_to(CSRC)): re.findall(r'^\s*#\s*include\s+"(.+)"', path.read_text(), re.MULTILINE)
    for path in CSRC.rglob("*")
    if path.is_file()
}


def layer_of(name):
    return name.partition("/")[0]


def test_every_folder_has_a_place():
    assert set(map(layer_of, INCLUDES)) == set(BELOW)
    graphlib.TopologicalSorter(BELOW).prepare()


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_includes_only_those_below_it(layer):
    allowed = {name for name in INCLUDES if layer_of(name) in {layer, *BELOW[layer]}}
    own = [name for name in INCLUDES if layer_of(name) == layer]
    assert [(name, other) for name in own for other in INCLUDES[name] if other not in allowed] == []


def test_no_header_includes_itself_by_way_of_others():
    graphlib.TopologicalSorter(INCLUDES).prepare()
