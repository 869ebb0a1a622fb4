"""Simulation of camera frames: optical setups, system imperfections and detector noise."""
