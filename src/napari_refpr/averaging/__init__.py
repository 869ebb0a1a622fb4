"""Picking, classification, alignment and averaging of particles."""
