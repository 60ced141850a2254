"""Works out how long a request waited inside an engine. It has no I/O and no clock."""
