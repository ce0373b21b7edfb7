"""Apptainer: the images that Docker builds, run with no engine and no root."""
