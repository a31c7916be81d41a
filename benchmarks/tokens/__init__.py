"""A language model's tokens, for each kind of weights, beside onnxruntime-genai and the speed of memory."""
