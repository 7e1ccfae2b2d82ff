import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sctree

PACKAGE = Path(sctree.__file__).parent
LAYERS = [
    ("pp", "tl"),
    ("get", "pl"),
    ("metrics", "datasets"),
    ("models",),
    ("_adata",),
    ("_train",),
    ("_nn",),
    ("_graph",),
    ("_disk",),
    ("_settings", "_arguments"),
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
WITHOUT = {"torch": {"get", "pl", "_graph", "_disk", "datasets"}, "anndata": {"models", "_train", "_nn", "_graph"}}


def imports(path):
    """Each imported module as a tuple of names; our own start with "sctree"."""
    package = ("sctree", *path.relative_to(PACKAGE).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = tuple(node.module.split(".")) if node.module else ()
            yield from ((*base, *module, alias.name) for alias in node.names)


@pytest.mark.parametrize("layer", RANK)
def test_imports_run_down_the_layers(layer):
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]
    assert paths
    for path in paths:
        for module in imports(path):
            if module[0] == "sctree":
                assert RANK[module[1]] >= RANK[layer], f"{path.name} imports {'.'.join(module)}"
            is_adapter = (path.stem, module[0]) == ("scvi_adapter", "anndata")  # scvi-tools takes nothing else
            assert is_adapter or layer not in WITHOUT.get(module[0], ()), f"{path.name} imports {module[0]}"


def test_importing_and_reading_results_load_no_deep_learning_library(fitted, tmp_path):
    fitted.write_h5ad(tmp_path / "fit.h5ad")
    script = (
        "import sys, anndata, sctree; adata = anndata.read_h5ad(sys.argv[1]); sctree.tl.cut(adata, n_clusters=2);"
        "print(sctree.get.newick(adata), *{'torch', 'scvi', 'geoopt', 'lightning'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "fit.h5ad"], text=True) == "(1,2);\n"
