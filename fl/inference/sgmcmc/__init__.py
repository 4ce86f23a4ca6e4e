"""Stochastic-gradient Markov chains on all the weights."""
