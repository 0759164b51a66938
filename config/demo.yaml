# A fleet that shows the whole loop in minutes: small rounds, and automatic promotion.
#   mkdir -m 700 fal-fleet && cp config/demo.yaml fal-fleet/fal.yaml && fal init --classes a,b,c
rounds:
  budget: 15
  # The next round opens once the queue is empty.
  low_queue: 0
  interval: 30
training:
  # Every round triggers training. A fifth of each round is held out for the gate.
  new_labels: 12
  # Short runs. Without this line, training is much longer and more accurate.
  min_steps: 150
gate:
  promote: automatic
  # Too few for a reliable verdict on real robots.
  min_frames: 3
robot:
  cache_frames: 200
  sync_interval: 5
