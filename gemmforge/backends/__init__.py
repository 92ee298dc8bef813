"""From a plan to source, and from source to a binary."""
