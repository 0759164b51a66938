# SMARTL's Cityscapes setting on CamVid, small enough for two CPU cores. Add --overlap 0.3 for its second setting.
needs: >-
  CamVid as images/ and masks/, each with train/ and test/, and with mask_classes.txt
task: segmentation
model: timm/resnet34.a1_in1k
image_size: 240
dealing: {by: routes, robots: 4}
rounds: 3
budget_share: 0.2
start_labels: 8
training: {epochs: 6, min_steps: 150}
policies:
  smartl: {name: smartl, score: bald, aggregate: max}
  stream-only: {name: bald, aggregate: max}
  pool-only: coreset
