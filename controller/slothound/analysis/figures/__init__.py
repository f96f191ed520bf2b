"""One attempt's records to figures."""
