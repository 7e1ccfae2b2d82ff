"""What the methods share in torch: the loop, devices, checkpoints, the MLP and the neighbour search."""
