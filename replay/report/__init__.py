"""The results, as `report.json` and on the terminal."""
