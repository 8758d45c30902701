"""Benchmarks of the built binary, on the tests' harness. `benches/run` starts them."""
