"""What `certify` does with a stored model."""
