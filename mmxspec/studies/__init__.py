"""Studies, which train each of several configs with several seeds: planning, running and comparing them."""
