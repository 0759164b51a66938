"""Classification: a small CNN, or a new head on a pretrained ResNet or ViT."""
