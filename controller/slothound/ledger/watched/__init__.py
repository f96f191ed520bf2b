"""The slot ledger of traffic that is not ours: no request carries an id, and no client tells what it did."""
