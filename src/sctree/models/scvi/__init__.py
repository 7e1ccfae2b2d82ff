"""scVI through scvi-tools: a batch-corrected latent space from counts."""
