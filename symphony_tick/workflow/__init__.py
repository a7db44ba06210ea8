"""From WORKFLOW.md to typed, frozen settings and a prompt."""
