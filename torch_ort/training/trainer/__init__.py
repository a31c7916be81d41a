"""`ORTTrainer`: a whole training step behind one call."""
