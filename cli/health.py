"""`python -m cli.health` exits 0 if the server on this machine is healthy. It is the image's health check."""

import http.client
import os
import sys


def main() -> None:
    server = http.client.HTTPConnection("127.0.0.1", int(os.environ.get("VLMDIFF_PORT", 7860)), timeout=8)
    try:
        server.request("GET", "/health")
        answer = server.getresponse()
    except OSError as error:
        sys.exit(f"vlmdiff does not answer: {error}")
    sys.exit(None if answer.status == 200 else answer.read().decode())


if __name__ == "__main__":
    main()
