"""Shared numerics with no labels."""
