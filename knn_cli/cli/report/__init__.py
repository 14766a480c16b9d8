"""Format results as terminal text, JSON, tables and plots."""
