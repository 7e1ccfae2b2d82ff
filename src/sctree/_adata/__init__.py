"""Everything that reads from or writes to an AnnData."""
