"""Phase synchronization: the estimation of angles from their pairwise offsets, independently of any images."""
