"""What a plugin's NumPy means, as a formula or as operations of the graph."""
