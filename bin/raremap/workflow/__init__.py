"""Planning and execution of the steps: tasks, their cache, processes, signals and the output directory."""
