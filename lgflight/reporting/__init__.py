"""Post-flight tables, metrics, diagnostics and the HTML report."""
