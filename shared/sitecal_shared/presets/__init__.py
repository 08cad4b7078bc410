"""Named bundles of settings, as TOML files."""
