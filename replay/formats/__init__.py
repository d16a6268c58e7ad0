"""Readers and writers of dataset formats. They handle named columns and know no physics."""
