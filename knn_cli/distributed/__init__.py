"""Search on Dask workers."""
