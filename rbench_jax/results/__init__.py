"""Result files: their model, their roll-ups and their storage."""
