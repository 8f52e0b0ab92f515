"""What `with_lines` records beside the ops: samples of the Python stacks, the DataLoaders and the machine."""
