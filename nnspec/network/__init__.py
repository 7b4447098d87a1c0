"""What a network computes, as a graph: its layers, a committee's answer, and the scores."""
