"""Where and when callables run: threads, the time budget, progress and safe writing."""
