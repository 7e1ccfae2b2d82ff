"""The tree of cell states: HDTree, its cuts, support and markers."""
