"""How often the judge names the right cause, how soon, and whether it pages a healthy server."""
