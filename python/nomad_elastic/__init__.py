"""The part of nomad-driver-elastic that runs inside a Python worker."""
