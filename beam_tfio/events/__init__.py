"""TensorBoard event logs."""
