"""Errors, size expressions and atomic file writes."""
