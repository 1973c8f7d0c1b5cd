"""What a batch found."""
