"""Renderers of the views: for the terminal, a notebook, a web page, and files of figures."""
