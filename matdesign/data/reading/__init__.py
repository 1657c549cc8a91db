"""Parsing a lab's CSV file, workbook or DataFrame into a `specimens.LabTable`."""

__all__ = ["blanks", "cells", "files", "layout", "matching", "queries", "rounds", "rows", "sheet", "specimens"]
