"""The capacity matrix: each target, measured beside the limit that it refers to. `benches/capacity` starts it."""
