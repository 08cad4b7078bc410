"""A regular package, or one called `tests` that a dependency installs would hide it."""
