"""Devices, the choice of kernel, panels in fixed point, and the engine that tests them."""
