# A robot with no GPU, whose CPU also runs navigation, on a metered link.
#   fal robots add amr1 --profile config/cpu-robot.yaml
robot:
  # Frames half a second apart still cover the whole route, and leave the CPU mostly idle.
  max_rate: 2
  # A small cache is fast to rescore after a model swap.
  cache_frames: 300
  cache_megabytes: 200
  sync_interval: 60
  # Enough for several hundred frames a day, sent slowly enough to share the link.
  daily_megabytes: 200
  upload_kilobytes_per_second: 250
