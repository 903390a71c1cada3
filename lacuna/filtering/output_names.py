"""The names in the output of `lacuna filter` and `lacuna forget`, for all that write or read it."""

CORPUS, LEFT_OUT, REQUESTS = "corpus", "left_out.csv", "requests.json"
CONFIG_KEY = "deletion_requests"
"""The key of a model's config.json that holds the SHA-256 of its requests.json."""
