"""CDNA3 and CDNA4. Tiles reach LDS through registers, or straight from memory where the chip can do that."""
