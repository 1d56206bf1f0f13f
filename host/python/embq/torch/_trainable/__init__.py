"""A collection that trains its tables with embq's own optimizer."""
