"""The equivalence checker. It knows nothing of dependency graphs or of how an order was found."""
