"""Pictures of predictions and masks."""
