"""Learn an embedding of a few dozen dimensions, in which rows with the same label are close."""
