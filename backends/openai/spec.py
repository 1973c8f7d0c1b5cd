from dataclasses import replace

from backends.spec import server_spec
from vlmdiff.sentences import say

PLAIN_SPEC = server_spec(say("an OpenAI-compatible server"), "backends.openai.backend:OpenAIBackend")
"""It uses OpenAI's API alone, whichever server is there."""
SPEC = replace(PLAIN_SPEC, attached_backend="backends.recognition.backend:RecognisingBackend")
