"""Status, logs, reports and the dashboard. They only read."""
