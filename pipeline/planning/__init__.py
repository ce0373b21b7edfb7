"""pipeline.toml, the state of the checkout and the flags become a Plan. No engine and no network are needed."""
