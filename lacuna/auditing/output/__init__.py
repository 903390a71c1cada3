"""The evidence of an audit for people to read: result.json, its tables and its page."""
