# SMARTL on CIFAR-100, with overlap.
# The paper trains all layers, and does not give its initial labels or training schedule.
needs: >-
  CIFAR-100, which you must supply, as an .npz with x_train, y_train, x_test and y_test, or as class directories
task: classification
model: timm/resnet18.a1_in1k
dealing: {by: routes, robots: 10, overlap: 0.3}
rounds: 5
budget_share: 0.25
start_labels: 2500
training: {epochs: 50}
policies:
  smartl: {name: smartl, score: mc-entropy}
  mc-entropy: {name: mc-entropy}
  bald: {name: bald}
  learned-loss: learned-loss
  aled: aled
  coreset: coreset
  badge: badge
  core-gcn: core-gcn
  uncertainty-gcn: uncertainty-gcn
