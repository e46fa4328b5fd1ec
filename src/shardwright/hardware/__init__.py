"""Chips and interconnects as data, and what work costs on them."""
