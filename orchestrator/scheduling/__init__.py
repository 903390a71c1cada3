"""The queue of trials: what runs next, what is reused, and what is retried."""
