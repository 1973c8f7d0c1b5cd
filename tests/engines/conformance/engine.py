"""One backend as the conformance tests see it."""

from tests.support.requests import compare
from tests.support.toy import picture, saved
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.request import Column
from vlmdiff.transforms.overrides import Overrides

RED_SQUARE = saved(picture("red", "square", "top left"))
BLUE_CIRCLE = saved(picture("blue", "circle", "bottom right"))
DESCRIBE = (RED_SQUARE, "Describe the image.")
LOCATE = (RED_SQUARE, "Locate the shape.")
DESCRIPTIONS = ("A red square at the top left.", "A red square in the top left.")


class Engine:
    def __init__(self, runner, name):
        self.runner, self.name = runner, name
        self.backend = runner.pool.get(name).backend

    def column(self, overrides=None):
        return Column(name=self.name, backend=self.name, fixes=(Overrides(**overrides or {}),))

    async def result(self, *parts, overrides=None, **options):
        run = await compare(self.runner, *parts, columns=(self.column(overrides),), depth="static", **options)
        return run.result(self.name)

    async def answer(self, *parts, **options):
        result = await self.result(*parts, **options)
        assert (result.status, result.error) == ("ok", None)
        return result

    def check(self, result, took_effect, instead=None, **setting):
        """A setting takes effect or is reported beside the answer, and the adapter's declaration is true.

        `instead` maps words of a `different` note to whether the engine behaved as those words say.
        """
        (name,) = setting
        declared, support = self.backend.capabilities.settings[name], result.support[name]
        decoding = Decoding(**{"temperature": 1} | setting) if name in Decoding.model_fields else Decoding()
        conditional = declared.note and declared.how != "different"
        assert support.how == declared.how or conditional, (
            "only a conditional declaration may turn out otherwise"
        )
        if support.how != "applied":
            assert result.caveats(decoding)[name].note
        if support.how != "different":
            assert took_effect == (support.how != "unsupported")
        elif "unconfirmed" in support.note:  # the servers under test do obey what they are sent
            assert took_effect, f"{name} is declared as sent, and had no effect"
            assert not result.seen("settings"), f"{name} is declared unconfirmed, and the engine confirms it"
        else:
            assert not took_effect, f"{name} is declared different, and has its usual effect"
            observed = [happened for words, happened in (instead or {}).items() if words in support.note]
            assert observed, f"no test observes what the note on {name} says"
            assert all(observed), f"{name} does not differ in the way that its note says"
