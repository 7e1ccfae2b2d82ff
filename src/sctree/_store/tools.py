"""The name under which each tool signs its entry in ``uns``. They are in users' files, so they never change."""

TREE = "tl.hdtree"
LINEAGE = "tl.lineage"
POINCARE = "tl.poincare"
ANNOTATION = "tl.annotate"
COMPARISON = "tl.compare"
SCVI = "pp.scvi"
