"""The passes that serve every target. Each is a function that edits a `Draft`."""
