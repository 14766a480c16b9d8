"""The pipeline from a training file, query file, array or data frame to a `Dataset`."""
