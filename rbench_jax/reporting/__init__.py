"""From result files to the tables and figures of a paper."""
