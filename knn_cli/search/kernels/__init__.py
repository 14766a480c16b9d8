"""Candidate generators compiled with Numba. They are imported only for workloads that amortize the load time.

Keep this package flat: the kernel cache hashes its files without recursion.
"""
