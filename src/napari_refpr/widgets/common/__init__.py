"""The components that the four widgets share."""
