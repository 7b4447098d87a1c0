"""nnspec in IPython and Jupyter: the cell magic, and the live page as a widget."""
