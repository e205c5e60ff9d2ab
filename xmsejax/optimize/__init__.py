"""Use the gradients of an estimator's risk to make it better."""
