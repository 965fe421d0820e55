"""What algorithms are put together from: heads, targets, exploration, schedules and updates."""
