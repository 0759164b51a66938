"""The labeling queue, pre-labels, and label import and export."""
