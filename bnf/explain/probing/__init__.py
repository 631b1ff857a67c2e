"""Generation of the queries to the audited model: the paper's attack, and ours."""
