# FAL's CIFAR-10 experiment: a new head on a frozen ResNet-50, and CLIP's embeddings.
needs: >-
  CIFAR-10, which you must supply, as an .npz with x_train, y_train, x_test and y_test, or as class directories
task: classification
model: frozen:timm/resnet50.a1_in1k
dealing: {by: dirichlet, robots: 24, environments: 6, alpha: 1.6, identical: true, frames: 1000}
rounds: 10
budget: 24
start_labels: 10
training: {epochs: 300, min_steps: 300}
policies:
  interactive: {name: interactive, embedding: openai/clip-vit-base-patch32}
  distributed: {name: distributed, embedding: openai/clip-vit-base-patch32}
  centralized: {name: centralized, embedding: openai/clip-vit-base-patch32}
  entropy: entropy
  least-confidence: least-confidence
  margin: margin
