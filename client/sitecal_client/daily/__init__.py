"""Daily use: watching for new patients, audits, drift, recalibration and erasure."""
