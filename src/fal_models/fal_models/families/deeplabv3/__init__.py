"""Semantic segmentation with DeepLabV3+, from segmentation_models_pytorch."""
