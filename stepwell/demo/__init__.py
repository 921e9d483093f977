"""The example that `stepwell demo` runs: a sales report, and then its correction."""
