"""Reports of a survey: HTML, CSV and marked images."""
