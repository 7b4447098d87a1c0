"""The native engine: emits LLVM IR for a task, and runs it."""
