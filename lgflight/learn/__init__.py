"""Off-policy learners (TD3, SAC, DQN), the LifeGuard collision classifier and segmentation models.

This package depends on the Gymnasium interface only, not on any task or simulator.
"""
