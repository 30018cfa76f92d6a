"""Recipes: their defaults, loading, overrides and checks."""
