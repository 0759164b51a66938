# FAL's appendix A.7, on MNIST: an objective that is neither monotone nor submodular.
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
  interactive: {name: maximin, order: interactive, embedding: badge}
  distributed: {name: maximin, order: distributed, embedding: badge}
  centralized: {name: maximin, order: centralized, embedding: badge}
