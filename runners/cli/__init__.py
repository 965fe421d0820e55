"""What the commands share. Nothing heavy is imported here, so --help answers at once."""
