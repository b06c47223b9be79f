"""An audit, for people: `screen` for a terminal, and `page` as one HTML file."""
