"""The best regime of a family: searches for it, and inference on what they find."""
