"""Running episodes: the shifted environment, the compiled program and its scheduler."""
