"""MLE-bench's Kaggle competitions."""
