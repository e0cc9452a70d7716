"""Labelled windows: the disturbance equations, generated sets, SEED and splits."""
