"""The Poincaré map: an encoder into the hyperbolic ball, and the geometry of its output."""
