"""`lacuna forget`: chooses the documents, trains a new model, audits it, and files the evidence."""
