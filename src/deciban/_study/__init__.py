"""From `.obs` and the arguments to groups, samples, knots and designs. Input errors start here."""
