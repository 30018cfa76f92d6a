"""Networks and their weights. A model knows neither loss nor config."""
