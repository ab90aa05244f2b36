"""From a prototxt to a plan: validation, layers, passes and memory planning."""
