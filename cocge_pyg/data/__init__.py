"""From files to labels, pixels and word vectors."""
