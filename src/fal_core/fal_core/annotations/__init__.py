"""Labels and predictions: their types, codecs and metrics."""
