"""How is a model saved and loaded? Its file, that file's checks, and its earlier formats."""
