"""A harness that runs Stepwell as users do: real processes, a real Redis, real HTTP."""
