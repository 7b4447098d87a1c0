"""What is fitted besides the weights? Temperatures, intervals and the baselines."""
