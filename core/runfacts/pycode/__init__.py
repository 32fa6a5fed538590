"""Reading Python: its files, its loaded modules, and what a function names."""
