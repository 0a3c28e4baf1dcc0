"""Run this with `pytest` in this folder."""

from scalar import Scalar

from diffpc_compiler import testing


def test_it_agrees_with_the_reference_interpreter() -> None:
    networks = testing.networks(max_width=5, max_hidden=2, schedule=testing.schedules(max_n=5))
    testing.check_target(Scalar(), testing.cases(networks, samples=testing.inputs(max_count=3)))
