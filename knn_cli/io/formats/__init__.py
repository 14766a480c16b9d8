"""One module per file format. Each defines `FORMAT`, a `FileFormat` that `io/registry.py` lists."""
