"""The layers of networks: products, norms, softmax, attention and recurrent cells."""
