"""Camera subscriptions."""
