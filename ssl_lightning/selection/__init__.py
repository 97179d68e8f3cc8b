"""Deciding which pseudo-labels to trust. Plain torch: nothing here needs a Trainer."""
