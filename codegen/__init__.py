"""From fused kernels to C, and from C to machine code."""
