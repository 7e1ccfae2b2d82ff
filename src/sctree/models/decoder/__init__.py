"""The diffusion decoder: from positions in the tree back to cells."""
