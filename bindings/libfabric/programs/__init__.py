"""Programs that this project did not write, run on its libfabric provider."""
