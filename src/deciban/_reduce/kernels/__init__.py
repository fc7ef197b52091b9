"""The compiled loops of a pass. Each module loads numba, so it is imported where it is called.

The loops take plain sums and leave the rare cases to NumPy: a NaN spreads to its gene's sums, and
that gene is read again. Every index of a sparse matrix is checked before it is used.

numba compiles a loop again for each set of argument types. So an empty array or a zero stands for
"none". A choice is made by type (None, or the length of a tuple) only within an innermost loop, or
where it spares a usual call from compiling a rare case.
"""
