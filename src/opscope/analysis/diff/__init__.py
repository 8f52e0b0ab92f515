"""What became slower or larger from one profile to another."""
