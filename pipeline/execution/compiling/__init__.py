"""What a step compiles: its build folders, its build record and the compiler cache."""
