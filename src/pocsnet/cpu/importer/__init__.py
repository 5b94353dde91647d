"""Generating a CPU description by measuring llvm-mca."""
