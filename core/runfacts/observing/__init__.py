"""Seeing what a step's own code touches. Watchers report to the step's `Listener`, and open nothing."""
