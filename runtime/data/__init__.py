"""What data layers read and write: databases, images, HDF5 files and arrays."""
