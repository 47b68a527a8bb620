"""The commands of `raremap`. Each runs all or part of a study's plan."""
