import pytest

from tests.docs.guides import steps_of


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readme_shows_a_part_of_the_first_guide_whose_commands_are_tested(readme):
    guide = {
        step.command: step.shown.splitlines() for step in reversed(steps_of("docs/answers-differently.md"))
    }
    steps = steps_of(readme)
    assert "[proven]" in steps[-1].shown
    for step in steps:
        assert set(step.shown.splitlines()) <= {*guide[step.command], "..."}
