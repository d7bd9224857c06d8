"""Other packages' interfaces, on hlolink."""
