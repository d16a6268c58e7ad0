"""The shape of the source."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports_under(root):
    """Those inside functions too. The package's own `__init__` only lists the public names."""
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for file in root.glob("replay/**/*.py")
    }
    del files["replay"]
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = [node.module, *(f"{node.module}.{own.name}" for own in node.names)]
            else:
                names = [own.name for own in node.names] if isinstance(node, ast.Import) else []
            yield from ((module, name) for name in names if name in files)


def check_no_cycle(root, depth):
    graph = defaultdict(set)
    for pair in imports_under(root):
        user, used = (".".join(name.split(".")[:depth]) for name in pair)
        graph[user] |= {used} - {user}
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("depth", [2, None], ids=["folders", "modules"])
def test_imports_go_one_way(depth):
    check_no_cycle(ROOT, depth)


def test_a_cycle_between_folders_is_found():
    texts = {"a/x": "def f():\n import replay.b.x", "b/x": "", "b/y": "from replay.a import x"}
    for name, text in (texts | {"__init__": ""}).items():
        (file := Path(f"replay/{name}.py")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    check_no_cycle(Path(), None)
    with pytest.raises(CycleError):
        check_no_cycle(Path(), 2)
