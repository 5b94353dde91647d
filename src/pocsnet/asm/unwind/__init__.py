"""Call frame directives."""
