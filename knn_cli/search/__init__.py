"""Exact neighbour search: a fast float32 method generates candidates, and one float64 function re-ranks them."""
