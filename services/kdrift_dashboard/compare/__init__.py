"""The page that shows several runs side by side. `page` lists its panels, and `compared_runs` holds their data."""
