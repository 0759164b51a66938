# FAL's Adverse-Weather experiment: a new head on a frozen ViT-H/14.
needs: >-
  the University of Michigan's Adverse-Weather sequences, which you must supply: every tenth frame, in train/ and
  test/, with a directory for each of the 11 pairs of weather and time of day
task: classification
model: frozen:timm/vit_huge_patch14_224.orig_in21k
dealing: {by: dirichlet, robots: 24, environments: 6, alpha: 1.2, identical: true, frames: 1000}
rounds: 10
budget: 24
start_labels: 10
training: {epochs: 300, min_steps: 300}
policies:
  interactive: {name: interactive, embedding: badge}
  distributed: {name: distributed, embedding: badge}
  centralized: {name: centralized, embedding: badge}
  entropy: entropy
  least-confidence: least-confidence
  margin: margin
