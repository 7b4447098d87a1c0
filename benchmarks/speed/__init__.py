"""Training speed beside other libraries. Run `python -m benchmarks.speed --help`."""
