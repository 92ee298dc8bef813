"""Recipes: reading them from YAML, checking them, and what they mean."""
