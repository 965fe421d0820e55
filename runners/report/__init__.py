"""Turns run and sweep folders into one page, with CSV tables and PDF figures. Imports no learning framework."""
