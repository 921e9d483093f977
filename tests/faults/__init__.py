"""A harness that injects faults into real processes under load, and checks the promises."""
