"""Ranks what is probably wrong in a version, by the embeddings of a pretrained model. It needs the extra `audit`."""
