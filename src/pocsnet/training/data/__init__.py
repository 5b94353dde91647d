"""Data sets of basic blocks: their file format, mining and labelling."""
