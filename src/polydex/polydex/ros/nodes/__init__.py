"""One module for each process of the graph. Each has `run(process)`."""
