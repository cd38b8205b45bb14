"""Jobs: how they are planned, claimed by workers and finished."""
