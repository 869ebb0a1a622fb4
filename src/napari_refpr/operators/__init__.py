"""Forward operators: the linear maps from the target to the wave at the camera, with their adjoints."""
