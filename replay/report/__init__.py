"""The report and its outputs: JSON, an HTML page, `keep.txt`, JUnit XML and the terminal."""
