"""What a wheel's `models` module runs: `transformers` models on the catalogue's chains."""
