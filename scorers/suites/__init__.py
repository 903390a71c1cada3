"""The metrics that the benchmarks RWKU and TOFU define for their own probe sets."""
