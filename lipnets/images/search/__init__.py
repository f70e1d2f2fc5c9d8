"""Chooses a model of images and its settings on validation data."""
