"""Finding fast orders for jobs. Nothing here knows about assembly text."""
