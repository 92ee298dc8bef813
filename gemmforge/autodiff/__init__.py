"""Derives backward passes: ordinary recipes, and the calls that join them."""
