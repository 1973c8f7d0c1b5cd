"""`swift deploy` with the toy's image token. Its Qwen template has Qwen's own ID written into it."""

import sys

from swift.pipelines import deploy_main
from swift.template.templates.qwen import Qwen2VLTemplate
from transformers import AutoConfig

if __name__ == "__main__":
    arguments = sys.argv[1:]
    toy = AutoConfig.from_pretrained(arguments[arguments.index("--model") + 1])
    for name in ("image_token_id", "video_token_id"):
        setattr(Qwen2VLTemplate, name, getattr(toy, name))
    deploy_main(arguments)
