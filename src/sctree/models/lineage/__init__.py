"""Lineages over a tree's states, in four stages: `transitions`, `terminals`, `fates` and `paths`."""
