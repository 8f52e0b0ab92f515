"""`--verify`: runs the user's command before and after the migration."""
