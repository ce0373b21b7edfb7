"""Writing what lets another machine go on from a run: the bundle of a failure, and the archive that holds it."""
