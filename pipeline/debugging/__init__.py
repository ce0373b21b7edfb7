"""Working in a step's container by hand: shells, the development shell, and what editors need."""
