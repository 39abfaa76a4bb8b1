"""Checks from outside that every message gives its rows once, whatever fails."""
