"""The diffusion decoder: from places in the tree back to cells."""
