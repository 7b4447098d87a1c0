"""What does a model answer for these rows? Reading them, answering, and the added columns."""
