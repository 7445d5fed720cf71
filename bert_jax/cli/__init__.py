"""`bert-jax VERB`: flags in, one function called, one line of JSON out.

A verb's module has a docstring, which is its help, `define(values)` and `run(values, arguments)`.
It imports the rest of the package inside `run`, so that help answers at once. If it has a
`before_jax()`, that is called before any of the user's files, which may import JAX.
"""
