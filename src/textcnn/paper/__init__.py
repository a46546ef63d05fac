"""Kim (2014) again: the seven data sets, the protocol and the tables."""
