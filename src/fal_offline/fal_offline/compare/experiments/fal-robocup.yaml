# FAL's detection experiment, small enough for two CPU cores. DINOv2 replaces CLIP.
needs: >-
  a YOLO or COCO dataset of about 1,500 frames, such as robocup_msl, and yolov8n.pt in the working directory or given by --model
task: detection
model: yolov8n.pt
image_size: 320
dealing: {by: dirichlet, robots: 25, environments: 5, alpha: 1.0, identical: true, frames: 60}
rounds: 2
budget: 25
start_labels: 10
# With fewer epochs, training and not labels would limit the score.
training: {epochs: 40}
policies:
  interactive: {name: interactive, embedding: facebook/dinov2-small}
  distributed: {name: distributed, embedding: facebook/dinov2-small}
  centralized: {name: centralized, embedding: facebook/dinov2-small}
