"""What any stage may need: the machine's cores, files, optional libraries and JSON."""
