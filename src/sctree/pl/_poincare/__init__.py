"""The Poincaré disk, and what is drawn over it."""
