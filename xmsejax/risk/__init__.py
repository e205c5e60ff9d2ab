"""An estimator against least squares on a known system: by how much (sampling), and why (the XMSE)."""
