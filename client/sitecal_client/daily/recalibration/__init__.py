"""New releases from daily use: on audited patients, and after adapting again."""
