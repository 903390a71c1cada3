"""Run folders and testbeds, on a disk or in S3."""
