# FAL's DeepDrive detection experiment. It needs a GPU. The paper trains all layers, and only at the start and end.
needs: >-
  Berkeley DeepDrive's 100K images as a YOLO or COCO dataset, and yolov8s.pt in the working directory. You must supply both
task: detection
model: yolov8s.pt
dealing: {by: dirichlet, robots: 25, environments: 5, alpha: 1.0, identical: true, frames: 1000}
rounds: 20
budget: 1250
start_labels: 5000
training: {epochs: 6, min_steps: 150}
policies:
  interactive: {name: interactive, embedding: openai/clip-vit-base-patch32}
  distributed: {name: distributed, embedding: openai/clip-vit-base-patch32}
  centralized: {name: centralized, embedding: openai/clip-vit-base-patch32}
