"""The fitted models: arrays in, arrays out."""
