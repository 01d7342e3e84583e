"""Statistics of steps, of episodes and across episodes, under the names that ToyBlocks gives them."""
