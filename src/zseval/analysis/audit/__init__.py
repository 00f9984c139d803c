"""What in a user's own questions could make their score mislead."""
