"""Read files, pipes and data frames into a `Table`. This layer is independent of k-NN."""
