"""From episodes to requests, predictions and scores."""
