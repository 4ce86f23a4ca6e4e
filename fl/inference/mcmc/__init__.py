"""What all Markov chain methods share, and the No-U-Turn sampler."""
