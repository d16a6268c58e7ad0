"""Drawing. Nothing outside this folder needs OpenGL."""
