"""Rendering and videos. All OpenGL contexts are made here."""
