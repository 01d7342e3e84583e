"""Statistics of steps, of episodes and across episodes, under ToyBlocks' names."""
