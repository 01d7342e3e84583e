"""On a CPU: host threads keep small blocks full of live lanes."""
