"""One package for each method, with all of it: settings, layers, fitting, and its entry in ``uns``."""
