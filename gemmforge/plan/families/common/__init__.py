"""What the mma.sync, tcgen05, MFMA and WMMA families share."""
