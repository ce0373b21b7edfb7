"""Projects that were written for an older pytest or scikit-build-core, and do not say so."""

import ast

from packaging.specifiers import SpecifierSet

from pipeline.scaffold.files import Files, table

_HOOK_ARGUMENTS_BEFORE_9 = {
    "pytest_collect_file": "path",
    "pytest_ignore_collect": "path",
    "pytest_pycollect_makemodule": "path",
    "pytest_report_collectionfinish": "startdir",
    "pytest_report_header": "startdir",
}


def pytest_limit(trees: list[ast.Module]) -> SpecifierSet:
    """The versions of pytest that still have what these tests use."""
    limits = []
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef):
            if _HOOK_ARGUMENTS_BEFORE_9.get(node.name) in [argument.arg for argument in node.args.args]:
                limits.append(9)
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test") and not node.bases:
            methods = [item for item in node.body if isinstance(item, ast.FunctionDef) and not item.decorator_list]
            if any(method.name in ("setup", "teardown") for method in methods):  # nose's names
                limits.append(8)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "pytest.warns" and node.args:
            limits += [8] if ast.unparse(node.args[0]) == "None" else []
    return SpecifierSet(f"<{min(limits)}" if limits else "")


def scikit_build_settings(files: Files) -> dict[str, str]:
    """scikit-build-core refuses keys that it has renamed, unless `minimum-version` names a release that had them."""
    settings = table(files.pyproject, "tool", "scikit-build")
    cmake, ninja = table(settings, "cmake"), table(settings, "ninja")
    if "minimum-version" in settings:
        return {}
    if "minimum-version" in cmake or "minimum-version" in ninja:
        return {"minimum-version": "0.7"}
    return {"minimum-version": "0.9"} if cmake.keys() & {"verbose", "targets"} else {}
