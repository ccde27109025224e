"""The HTML report and flame graphs."""
