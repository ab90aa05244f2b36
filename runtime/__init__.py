"""Running a plan. Nothing here needs a compiler."""
