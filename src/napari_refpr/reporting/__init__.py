"""Summary text and plot data, made from structured findings."""
