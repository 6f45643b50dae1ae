"""Training. `pipeline.train` and `folds.cross_validate` need PyTorch; `options` does not."""
