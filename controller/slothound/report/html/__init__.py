"""Reports as one HTML file that opens offline. Each module builds the sections of one subject."""
