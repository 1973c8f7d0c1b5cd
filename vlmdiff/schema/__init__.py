"""What a run is made of. These models are the public JSON."""
