# FAL's appendix A.10, on MNIST: federated averaging with 1 to 50 times the labels.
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
  federated-1x: federated-1x
  federated-2x: federated-2x
  federated-5x: federated-5x
  federated-10x: federated-10x
  federated-20x: federated-20x
  federated-50x: federated-50x
