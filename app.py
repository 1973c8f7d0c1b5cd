"""`python app.py` is `vlmdiff serve`. Hugging Face Spaces start here."""

import sys

from vlmdiff.__main__ import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
