"""Assignment of variants to genes, from links, gene models, consequences and set lists."""
