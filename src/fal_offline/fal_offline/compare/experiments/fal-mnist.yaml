# FAL's MNIST experiment, and the default for an .npz. The paper trains for 300 epochs, and runs 25 seeds.
needs: >-
  MNIST as an .npz with x_train, y_train, x_test and y_test, such as the mnist.npz that Keras downloads
task: classification
model: small-cnn
dealing: {by: dirichlet, robots: 20, environments: 5, alpha: 1.3, identical: true, frames: 1000}
rounds: 10
budget: 60
start_labels: 16
training: {epochs: 30, min_steps: 300}
policies:
  interactive: {name: interactive, embedding: badge}
  distributed: {name: distributed, embedding: badge}
  centralized: {name: centralized, embedding: badge}
  entropy: entropy
  least-confidence: least-confidence
  margin: margin
