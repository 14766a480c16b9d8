"""Utilities that are independent of k-NN: arrays, files, threads and resource limits."""
