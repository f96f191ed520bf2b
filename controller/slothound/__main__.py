"""`python -m slothound`."""

from slothound.cli import main

main()
