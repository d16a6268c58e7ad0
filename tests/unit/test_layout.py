"""The shape of the source, as docs/architecture.md describes it.

Each rule is a function that lists its violations, and each is seen to fail on a planted one.
"""

import ast
from collections import Counter, defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import get_args

import pytest

from replay.backends.registry import BACKENDS
from replay.core.findings import Verdict

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "core": set(),
    "formats": {"core"},
    "conventions": {"core", "formats"},
    "backends": {"core", "formats", "conventions"},
    "checks": {"core"},
}
# These are written for one backend, and so need not ask which one they have.
FOR_ONE_BACKEND = (
    "replay.backends.",
    "replay.demo.",
    "replay.gym.stock_adapter",
    *(f"replay.diagnosis.implied.{name}." for name in BACKENDS),
)


@cache
def modules(root):
    """Return each module's syntax tree. The package's own `__init__` only lists public names."""
    return {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            file.read_text(encoding="utf-8")
        )
        for file in root.glob("replay/**/*.py")
        if file != root / "replay/__init__.py"
    }


def nodes(root, kind):
    for module, tree in modules(root).items():
        yield from ((module, node) for node in ast.walk(tree) if isinstance(node, kind))


def imports(root):
    """Yield each pair of a module and one that it imports, inside functions too."""
    for module, node in nodes(root, ast.Import | ast.ImportFrom):
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            children = [f"{node.module}.{name}" for name in names]
            names = [child if child in modules(root) else node.module for child in children]
        yield from ((module, name) for name in names if name in modules(root))


def import_cycles(root):
    """Among the modules and subfolders of any one folder, at any depth."""
    graph = defaultdict(set)
    for pair in imports(root):
        user, used = (name.split(".") for name in pair)
        shared = [a == b for a, b in zip(user, used, strict=False)]
        if not all(shared):
            depth = shared.index(False) + 1
            graph[".".join(user[:depth])].add(".".join(used[:depth]))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def imports_against_the_layers(root):
    found = []
    for user, used in imports(root):
        own, other = user.split(".")[1], used.split(".")[1]
        if own in MAY_IMPORT and other not in {own, *MAY_IMPORT[own]}:
            found.append((user, used))
    return found


def imports_of_a_particular_backend(root):
    particular = tuple(f"replay.backends.{name}." for name in BACKENDS)
    return [
        (user, used)
        for user, used in imports(root)
        if f"{used}.".startswith(particular) and not f"{user}.".startswith(FOR_ONE_BACKEND)
    ]


def questions_about_the_backend(root):
    """Outside `backends/`: a test for one of its classes, or a comparison of a backend's name."""
    classes = {n.name for m, n in nodes(root, ast.ClassDef) if m.startswith("replay.backends.")}
    found = []
    for module, node in nodes(root, ast.Call | ast.Compare):
        if module.startswith("replay.backends."):
            continue
        if isinstance(node, ast.Compare):
            asks = "backend_name" in ast.unparse(node)
        else:
            names = {
                n.id for arg in node.args[1:] for n in ast.walk(arg) if isinstance(n, ast.Name)
            }
            asks = ast.unparse(node.func) == "isinstance" and not classes.isdisjoint(names)
        if asks:
            found.append((module, node.lineno))
    return found


def verdicts_given_elsewhere(root):
    """A verdict that is spelled out and stored, anywhere but in `checks/verdict.py`."""
    found = []
    for module, node in nodes(root, ast.Assign | ast.keyword):
        name = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
        values = {n.value for n in ast.walk(node.value) if isinstance(n, ast.Constant)}
        is_given = str(name).endswith("verdict") and not values.isdisjoint(get_args(Verdict))
        if is_given and module != "replay.checks.verdict":
            found.append((module, node.lineno))
    return found


def class_names_used_twice(root):
    counts = Counter(node.name.lstrip("_") for _, node in nodes(root, ast.ClassDef))
    return [name for name, count in counts.items() if count > 1]


def too_many_loose_modules(root):
    return sorted(root.glob("replay/*.py"))[5:]


PLANTED = {
    import_cycles: {
        "top/a/x": "def f():\n import replay.top.b.x",
        "top/b/x": "",
        "top/b/y": "from replay.top.a import x",
    },
    imports_against_the_layers: {"backends/x": "import replay.checks.y", "checks/y": ""},
    imports_of_a_particular_backend: {
        "video/x": "from replay.backends.servo.log import ServoLog",
        "backends/servo/log": "",
    },
    questions_about_the_backend: {
        "backends/x": "class Setup: ...",
        "video/x": "isinstance(setup, int | Setup)",
    },
    verdicts_given_elsewhere: {"pipeline/x": "result.verdict = 'drifted' if x else None"},
    class_names_used_twice: {"a": "class Fit: ...", "b": "class _Fit: ..."},
    too_many_loose_modules: dict.fromkeys("abcdef", ""),
}


@pytest.mark.parametrize("violations", PLANTED)
def test_the_source_keeps_the_rule(violations):
    assert violations(ROOT) == []


@pytest.mark.parametrize("violations", PLANTED)
def test_a_planted_violation_is_found(violations, tmp_path):
    for name, text in PLANTED[violations].items():
        (file := tmp_path / f"replay/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert violations(tmp_path)
