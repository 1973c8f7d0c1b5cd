import pytest

from tests.support.requests import ask
from vlmdiff.errors import InputError
from vlmdiff.runs.reruns import carried_over, without_fixes
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides

SYSTEM, PIXELS = Overrides(system=False), Overrides(images=("bgr",))
COLUMNS = (Column(name="a", backend="a"), Column(name="b", backend="b", fixes=(SYSTEM, PIXELS)))
RUN = Run.model_construct(request=ask("Hi", columns=COLUMNS)[0])


@pytest.mark.parametrize(
    ("system", "fixes"), [(None, (SYSTEM, PIXELS)), ("Be brief.", (PIXELS,)), ("", (PIXELS,))]
)
def test_a_fix_never_overrides_a_system_message_that_is_typed_after_it(system, fixes):
    assert carried_over(RUN, ask("And now?", system=system)[0].conversation)["b"].fixes == fixes


def test_only_a_column_with_a_fix_can_lose_it():
    assert [column.fixes for column in without_fixes(RUN, "b").columns] == [(), ()]
    with pytest.raises(InputError, match="no fix"):
        without_fixes(RUN, "a")
