"""Programs as users write them, each with its inputs and its peers. `program.py` has the rules."""
