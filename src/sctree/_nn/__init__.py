"""Layers and losses: tensors only."""
