"""Works out a target's image as a Recipe: its Dockerfile and build context. Nothing here needs an engine."""
