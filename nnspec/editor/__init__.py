"""Help for people who are typing a spec: the language server and a Pygments lexer."""
