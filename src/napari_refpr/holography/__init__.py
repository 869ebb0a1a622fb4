"""Holography: from the frames of an off-axis, in-line or Fresnel hologram to a Measurement."""
