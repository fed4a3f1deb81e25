"""What a model's files say, read without loading its weights."""
