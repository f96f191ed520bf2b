"""Puts into words what ledger/ and analysis/ decided. No verdict, gate or exit code is decided here."""
