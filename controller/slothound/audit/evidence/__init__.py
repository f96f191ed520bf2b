"""Whether a request still occupies the server. `base` has the interface, and `kinds` lists the kinds."""
