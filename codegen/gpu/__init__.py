"""The algorithms for a GPU. Each chooses how threads share a kernel's work, and names a template in templates/cuda."""
