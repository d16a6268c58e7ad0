"""Whether logged frames are upright, in true colour, and in step with the logged states."""
