"""The only modules that import Ray."""

from orchestrator.import_path import without_user_folders

# A Ray job puts the user's folder first on each worker's import path, and then the worker's first
# import of ours comes through here. These names are now ours for the life of the process.
with without_user_folders():
    import methods  # noqa: F401
    import scorers  # noqa: F401
    import testbeds  # noqa: F401
