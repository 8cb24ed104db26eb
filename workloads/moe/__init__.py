"""Mixture-of-experts layers: the router, and the two ways to run the experts."""
