"""What the bundle runs. Each file has tables of cases, and `groups.py` lists the tables."""
