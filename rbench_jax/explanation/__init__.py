"""Why a policy does badly under a condition, from its episodes and their nominal twins."""
