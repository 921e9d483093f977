"""How a route is declared: its parameters, its answers and who may call it."""
