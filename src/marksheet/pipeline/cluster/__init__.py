"""Scoring on the workers of a Ray cluster."""
