"""What a name means, across files."""
