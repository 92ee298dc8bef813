"""gfx1250: TDM fills the pipeline and stores the outputs, and every warp multiplies."""
