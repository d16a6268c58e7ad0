"""The reader and the writer for HDF5 files."""
