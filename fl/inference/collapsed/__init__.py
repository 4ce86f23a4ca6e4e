"""Samplers on θ with the readout integrated out: the default `HMC`, and `SMC`."""
