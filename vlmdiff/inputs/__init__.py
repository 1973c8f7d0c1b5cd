"""What a user sends: messages, images and decoding settings, and the limits on them."""
