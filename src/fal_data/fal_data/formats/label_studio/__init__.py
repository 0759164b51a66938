"""Label Studio's JSON tasks, annotations and labeling config."""
