"""Everything that touches a workspace, on this machine or over SSH."""
