"""`fal pick`: one round of selection on recorded data."""
