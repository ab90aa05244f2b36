"""The steps from a lowered graph to kernels and buffers, one to a module. See docs/architecture.md."""
