"""Cases and their labels: supplied, taken from a performance table, or built from an event log."""
