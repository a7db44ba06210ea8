"""One tick: observe, plan, apply."""
