"""Why did a model answer so? Effects, importance, slopes and hidden outputs."""
