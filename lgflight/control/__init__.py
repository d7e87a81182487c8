"""The control step that every task shares."""
