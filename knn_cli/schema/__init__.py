"""Schema inference: detect a table's header, label and feature types."""
