"""What generated code runs on. An emitted package carries the modules that it imports."""
