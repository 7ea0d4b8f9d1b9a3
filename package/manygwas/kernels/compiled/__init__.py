"""The products in C, for x86 processors. They give the integers that the torch kernels do."""
