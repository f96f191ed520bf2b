"""Records to the slot ledger, statistics, verdicts and gates. No I/O."""
