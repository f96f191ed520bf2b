"""After a cell on a server that shows no slots, a probe tries each client's kind of hang-up on its own."""
