# A cloud with a GPU, for tens of robots and a few people who label every day.
#   mkdir -m 700 fal-fleet && cp config/server.yaml fal-fleet/fal.yaml && fal init --classes a,b,c
# It listens on loopback until you run `fal certificate`.
rounds:
  budget: 200
  # The next frames arrive before the queue is empty.
  low_queue: 50
  # Gives robots an hour to collect new frames.
  interval: 3600
  # Time for a robot on slow Wi-Fi to fetch a large fleet's sketch.
  turn_timeout: 20
training:
  new_labels: 200
gate:
  promote: manual
  # A larger validation set detects smaller changes.
  min_frames: 50
  sample_frames: 300
