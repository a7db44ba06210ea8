"""What calls the tick: cron, launchd, systemd, Actions and Kubernetes."""
