"""Scores on held-out mixes, and explanations of a fitted pipeline."""

__all__ = ["attribution", "importance", "leaderboard", "predictions", "profile", "residuals", "skill"]
