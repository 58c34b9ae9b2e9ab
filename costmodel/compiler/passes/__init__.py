"""Passes over the IR: one that rewrites it, and three that only study it."""
