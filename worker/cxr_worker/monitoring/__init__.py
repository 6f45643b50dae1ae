"""Whether the node is doing its job: health, metrics and the doctor."""
