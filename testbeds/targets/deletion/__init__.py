"""Makes a target of a training corpus, a table of records and a list of people to forget."""
