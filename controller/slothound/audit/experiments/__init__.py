"""The loads that an audit puts on a server, and how large each must be."""
