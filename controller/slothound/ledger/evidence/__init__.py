"""Evidence from outside, for a server that shows no slots. Each kind is read once, here, from stored records."""
