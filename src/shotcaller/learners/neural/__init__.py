"""Devices and arithmetic, for every learner that uses torch."""
