"""From a target to the Recipe of its image. Nothing here needs an engine."""
