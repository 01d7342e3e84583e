"""What the commands share: flags, error handling and terminal output."""
