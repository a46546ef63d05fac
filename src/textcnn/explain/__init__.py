"""Why a model decides as it does: the phrases behind a label, and a word's neighbours."""
