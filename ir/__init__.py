"""Values, operations, the graph that holds them, and a plain evaluator to test against."""
