"""From a YAML file and the command line's keys to a validated sweep."""
