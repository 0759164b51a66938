# SMARTL on GTA V streets. Add --overlap 0.3 for its second setting.
# The paper trains all layers, and does not give its initial labels or training schedule.
needs: >-
  the GTA V streets dataset, which you must supply as class directories in train/ and test/. Name its frames so that they
  sort in time, and give it a frames.csv with a source for each of ten robots
task: classification
model: timm/resnet18.a1_in1k
dealing: {by: source}
rounds: 4
budget_share: 0.05
start_labels: 280
training: {epochs: 50}
policies:
  smartl: {name: smartl, score: temporal-loss}
  mc-entropy: {name: mc-entropy}
  bald: {name: bald}
  learned-loss: learned-loss
  aled: aled
  coreset: coreset
  badge: badge
  core-gcn: core-gcn
  uncertainty-gcn: uncertainty-gcn
