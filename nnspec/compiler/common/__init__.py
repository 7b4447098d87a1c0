"""What every stage reads: the settings, the values in them, and the columns that they name."""
