"""What is shown: each table and picture, as numbers and labels that any renderer can draw."""
