"""Checks before a server starts, and warnings about the host that it runs on."""

import errno
import os
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from cli.server import zero_gpu
from ui.access.network import is_loopback
from vlmdiff.config.file import Config, home
from vlmdiff.errors import InputError

_NEEDS_ACCESS = """on {host} other people could reach vlmdiff, so it needs an access mode. Start it with

    VLMDIFF_ACCESS=accounts        (for Docker: -e VLMDIFF_ACCESS=accounts)

and make an account with `vlmdiff users add NAME --role admin`. The other modes are proxy, huggingface and
public; `--access MODE` or `mode` under [access] in the config does the same. See docs/deploying.md."""
_EPHEMERAL = "This Space has no bucket, so its runs are lost when it restarts."


def on_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def check_access(config: Config, host: str) -> None:
    access = config.access
    if access.mode == "local" and not is_loopback(host):
        raise InputError(_NEEDS_ACCESS.format(host=host or "every address"))
    if access.organization and access.mode != "huggingface":
        raise InputError(f'access.organization needs the mode "huggingface", not "{access.mode}".')
    if access.mode == "proxy" and not access.proxy_secret_env:
        raise InputError(
            'The mode "proxy" needs access.proxy_secret_env, or any program that can connect could claim any '
            "name. Name a variable that holds a secret, and have the proxy send it as X-Proxy-Secret."
        )
    if access.proxy_secret_env and not os.environ.get(access.proxy_secret_env, "").strip():
        raise InputError(f"Set {access.proxy_secret_env}, which access.proxy_secret_env names.")


def notices(config: Config) -> list[str]:
    """For the terminal and the page."""
    kept = config.bucket or config.database_url or "SPACE_ID" not in os.environ
    return list(filter(None, [zero_gpu.notice(config) if on_zero_gpu() else "", "" if kept else _EPHEMERAL]))


def network_disk_warning(config: Config) -> str | None:
    folder = home().resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(Path(mount.mountpoint).parts)).fstype if mounts else ""
    local_fuse = kind in ("fuseblk", "fuse.fuse-overlayfs")
    remote = kind.startswith(("nfs", "cifs", "smb", "fuse")) and not local_fuse
    if remote and not config.database_url:
        return (
            f"{folder} is on a network or FUSE mount ({kind}), where SQLite can be corrupted. Put "
            "VLMDIFF_HOME on a local disk and name the mount as bucket.folder, or use database_url."
        )
    return None


def keep_output_private() -> None:
    """`vlmdiff serve > FILE` would otherwise leave the token where other users can read it."""
    with suppress(OSError):
        mode = os.fstat(sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode):
            os.fchmod(sys.stdout.fileno(), stat.S_IMODE(mode) & 0o700)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--host {host} is not an address, or a name that this machine knows.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Stop what is on it, or pass another --port.") from None
        raise InputError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
