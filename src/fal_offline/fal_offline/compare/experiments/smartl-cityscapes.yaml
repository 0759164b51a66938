# SMARTL on Cityscapes. Add --overlap 0.3 for its second setting.
# The paper trains all layers, and does not give its initial labels or training schedule.
needs: >-
  Cityscapes, which you must supply as images/ and masks/ of its 19 training ids, each with train/ and val/, and
  with mask_classes.txt
task: segmentation
model: timm/resnet34.a1_in1k
image_size: 512
dealing: {by: routes, robots: 4}
rounds: 4
budget_share: 0.2
start_labels: 200
training: {epochs: 30}
policies:
  smartl: {name: smartl, score: bald, aggregate: max}
  smartl-1.5x: {name: smartl, score: bald, aggregate: max, offers_per_label: 1.5}
  smartl-3x: {name: smartl, score: bald, aggregate: max, offers_per_label: 3}
  mc-entropy: {name: mc-entropy, aggregate: max}
  bald: {name: bald, aggregate: max}
  learned-loss: learned-loss
  aled: aled
  coreset: coreset
  badge: badge
  core-gcn: core-gcn
  uncertainty-gcn: uncertainty-gcn
