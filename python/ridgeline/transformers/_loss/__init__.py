"""Fuses a model's head with its cross-entropy, through logits that are worked out only if they are read."""
