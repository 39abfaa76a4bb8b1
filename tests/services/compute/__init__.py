"""Checks from outside what policies compute, against models written from the rules."""
