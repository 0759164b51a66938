# FAL's DeepDrive weather experiment: a new head on a frozen ViT-H/14.
needs: >-
  Berkeley DeepDrive's 100K images, which you must supply, in train/ and val/, with a directory for each of clear,
  overcast, partly cloudy, rainy and snowy
task: classification
model: frozen:timm/vit_huge_patch14_224.orig_in21k
dealing: {by: dirichlet, robots: 30, environments: 5, alpha: 3.3, identical: true, frames: 1000}
rounds: 20
budget: 600
start_labels: 50
training: {epochs: 300, min_steps: 300}
policies:
  interactive: {name: interactive, embedding: badge}
  distributed: {name: distributed, embedding: badge}
  centralized: {name: centralized, embedding: badge}
  entropy: entropy
  least-confidence: least-confidence
  margin: margin
