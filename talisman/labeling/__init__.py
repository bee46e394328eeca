"""Where labels come from: the oracle, or people through a labelling tool."""
