"""Operator dependency analysis: which operator calls which, from LLVM bitcode."""
