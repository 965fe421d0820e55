"""What algorithms are put together from: heads, targets, exploration, resets and updates."""
