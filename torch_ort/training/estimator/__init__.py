"""`OrtGradientOptimizer`: gradient descent on an ONNX graph, in the manner of scikit-learn."""
