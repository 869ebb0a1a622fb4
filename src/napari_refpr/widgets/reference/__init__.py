"""The Reference widget: make, learn, load and compare references."""
