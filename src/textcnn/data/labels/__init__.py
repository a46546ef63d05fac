"""From the cells of label columns to classes, soft labels or scores."""
