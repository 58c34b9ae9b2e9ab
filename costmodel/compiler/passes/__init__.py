"""Passes over the IR: one that rewrites it, and two that only study it."""
