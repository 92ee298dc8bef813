"""Recipes: making them from YAML or from a program, checking them, and their signatures."""
