"""Text for terminals, and HTML. Users' text stays text in both."""
