# SMARTL on A2D2.
# The paper trains all layers, and does not give its initial labels or training schedule.
needs: >-
  A2D2's front camera, which you must supply as images/ and masks/, each with train/ and test/, and with
  labelmap.txt for its colors
task: segmentation
model: timm/resnet34.a1_in1k
image_size: 512
dealing: {by: routes, robots: 3}
rounds: 3
budget_share: 0.2
start_labels: 300
training: {epochs: 30}
policies:
  smartl: {name: smartl, score: mc-entropy, aggregate: max}
  smartl-1.5x: {name: smartl, score: mc-entropy, aggregate: max, offers_per_label: 1.5}
  smartl-3x: {name: smartl, score: mc-entropy, aggregate: max, offers_per_label: 3}
  mc-entropy: {name: mc-entropy, aggregate: max}
  bald: {name: bald, aggregate: max}
  learned-loss: learned-loss
  aled: aled
  coreset: coreset
  badge: badge
  core-gcn: core-gcn
  uncertainty-gcn: uncertainty-gcn
