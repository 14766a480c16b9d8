"""Fill missing cells from the nearest rows that have them."""
