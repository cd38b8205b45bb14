"""Users, their tokens and their sessions."""
