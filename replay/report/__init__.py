"""The results, as `report.json`, as a page, as lists for scripts and CI, and on the terminal."""
