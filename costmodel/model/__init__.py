"""The prior that is learned from stored runs, and its correction within one search."""
