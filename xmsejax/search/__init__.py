"""The global search for hyper-parameters.

``tuning`` scans a grid of ``shapes``, with the best ``scale`` at each, and descends from the promising nodes.
``batch`` serves many datasets of one design, which share the decompositions of a ``lattice``.
"""
