"""Writes kernels as WebAssembly, and runs them under Pyodide."""
