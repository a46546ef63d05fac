"""The linear n-gram model whose scores are added to the network's logits."""
