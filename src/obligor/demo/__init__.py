"""A simulated lender, for the demo, the tests and the benchmarks."""
