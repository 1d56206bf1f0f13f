"""The sources that Python reads for the converter. None runs code from a file."""
