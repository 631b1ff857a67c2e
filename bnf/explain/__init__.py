"""Adversarial search for inconsistent natural language explanations (Camburu et al. 2020, "Make Up Your Mind!").

The paper's five steps, and their implementations:

1. Train the ReverseJustifier: `training.train.train_reverser`, `models.shipped.ReverseJustifier`.
2. Build adversarial explanations: `probing.paper.build_adversarial_explanations`.
3. Generate a reverse hypothesis for each: `probing.search.Search.generate_reverse_hypotheses`.
4. Query the model for the reverse explanation: `cache.CachedExplainer.get_answers`.
5. Check for an inconsistency: `probing.paper.ExactMatchJudge`, or one of the judges in `judging`.
"""
