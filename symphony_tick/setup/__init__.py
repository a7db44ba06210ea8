"""Getting started: writing a workflow, and testing a set-up."""
