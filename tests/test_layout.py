"""What keeps the source easy to find one's way in. import-linter holds the direction of imports."""

import ast
import re
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "controller/slothound"
MODULES = [path for path in SOURCE.rglob("*.py") if path.name != "__init__.py"]


def type_names(path):
    for node in ast.parse(path.read_text()).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        name = node.name if isinstance(node, ast.ClassDef) else getattr(target, "id", "")
        if re.fullmatch(r"[A-Z][a-z]\w*", name):
            yield name


def test_no_two_types_share_a_name():
    counts = Counter(name for path in MODULES for name in type_names(path))
    assert len(counts) > 100
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_folder_has_over_fifteen_modules():
    assert {folder: count for folder, count in Counter(path.parent for path in MODULES).items() if count > 15} == {}
