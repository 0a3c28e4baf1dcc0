"""Plumbing that knows nothing of networks: safe files, plug-ins and optional packages."""
