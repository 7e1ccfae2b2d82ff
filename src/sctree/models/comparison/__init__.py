"""Differences between conditions, with samples as the replicates."""
