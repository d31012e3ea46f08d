"""Files in (`read`), files out (`write`)."""
