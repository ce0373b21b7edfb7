"""The `sdist` kind of step: a source distribution, from which wheel steps can build."""
