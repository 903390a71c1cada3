"""The `lacuna` command."""

from orchestrator.cli.commands import main as main
