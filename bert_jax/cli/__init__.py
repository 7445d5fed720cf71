"""The command line. Each verb parses its flags, calls one function and prints one line of JSON.

A verb's module has a docstring, which is its help, `define(values)` and `run(values, arguments)`.
It imports the rest of the package inside `run`, so that `--help` is fast. If it has a
`before_jax()`, that is called before any of the user's files, which may import JAX.
"""
