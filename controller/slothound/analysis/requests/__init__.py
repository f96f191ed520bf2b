"""One attempt's requests, reduced to sums, samples and rates."""
