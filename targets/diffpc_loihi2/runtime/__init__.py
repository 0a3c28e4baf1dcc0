"""The code that runs under Lava. An emitted package has a copy of each module that it uses."""
