"""From recipes to checked binaries in an output folder."""
