# A Jetson, or any robot with a GPU. The runtime needs no setting: fal selects the fastest available.
#   fal robots add amr1 --profile config/jetson.yaml
robot:
  # Leaves GPU time for the rest of the robot. Use null if other nodes need boxes for every frame.
  max_rate: 15
  # A GPU rescores a large cache quickly, and rounds then have more candidates.
  cache_frames: 2000
  # Keep it on an SSD if there is one: `fal robot --workdir`.
  cache_megabytes: 2000
