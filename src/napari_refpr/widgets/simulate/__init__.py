"""The Simulate widget: from an image to camera frames, and the dose and tolerances that a bench needs."""
