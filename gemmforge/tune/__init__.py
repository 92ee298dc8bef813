"""Finds the fastest plans by timing them, and writes the winners to a tuning table."""
