"""Qt and magicgui controls."""
