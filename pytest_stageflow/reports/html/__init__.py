"""The HTML report. Python words and shapes the data; the scripts in `assets` only lay it out."""
