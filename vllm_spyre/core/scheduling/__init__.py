"""What runs in the next step, and where its tokens go."""
