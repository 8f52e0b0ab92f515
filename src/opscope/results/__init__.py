"""What a user reads: profiles, events and rows, and each report as a section."""
