"""One module per checkpoint format. None of them runs code from the file."""
