"""How good are the answers? The scorer, and the scores of rows and of forecasts."""
