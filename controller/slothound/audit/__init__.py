"""`slothound audit`. A check runs experiments, and reads them by the best evidence that the server gives."""
