"""Each dashboard is a module with a list of rows. A row holds lines, and a line holds panels."""
