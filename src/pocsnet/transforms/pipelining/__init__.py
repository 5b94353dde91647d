"""Software pipelining of loops of one block. docs/pipelining.md describes the method."""
