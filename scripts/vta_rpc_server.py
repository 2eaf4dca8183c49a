#!/usr/bin/env python3
"""TVM's RPC server for a VTA board, in place of vta.exec.rpc_server.

It loads bitstreams with `vta-run program`, and takes a client's configuration without compiling
anything. Whoever can reach its port can run code as its user.

example:
  sudo PYTHONPATH=tvm/python python3 vta_rpc_server.py --library tvm-vta/libvta.so --host 192.168.2.99
"""

from __future__ import annotations

import argparse
import ctypes
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

GEOMETRY_IN_NAME = re.compile(r"\d+x\d+_i\d+w\d+a\d+")


class Session:
    """One client. TVM forks a process for each, so the board is free again when it leaves."""

    def __init__(self, options: argparse.Namespace) -> None:
        import tvm

        self.options = options
        self.config = Path(os.environ["VTA_CONFIG"])
        self.is_configured = False
        self.bitstream: str | None = None
        self.library = ctypes.CDLL(options.library, ctypes.RTLD_GLOBAL)
        self.workpath = tvm.get_global_func("tvm.rpc.server.workpath")
        tvm.register_func("tvm.contrib.vta.init", self.program, override=True)
        tvm.register_func(
            "tvm.contrib.vta.reconfig_runtime", self.configure, override=True
        )
        tvm.register_func("tvm.rpc.server.shutdown", self.close_device, override=True)

    def close_device(self) -> None:
        """The library opens it again on demand, and reads the configuration then."""
        self.library.VTARuntimeShutdown()

    def configure(self, text: str) -> None:
        self.close_device()
        self.is_configured = True
        if text.encode() != self.config.read_bytes():
            self.config.write_text(text)
            # AutoTVM programs first, before it has said what the bitstream's geometry is.
            if self.bitstream and not GEOMETRY_IN_NAME.search(self.bitstream):
                self.program(self.bitstream)

    def program(self, name: str) -> None:
        self.close_device()
        self.bitstream = name
        command = [self.options.vta_run, "program", self.workpath(name)]
        command += ["--device", self.options.device]
        if self.is_configured or not GEOMETRY_IN_NAME.search(name):
            command += ["--config", str(self.config)]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        if ran.returncode != 0:
            raise RuntimeError(ran.stderr.strip())
        logging.getLogger("RPCServer").info(
            "programmed %s\n%s", name, ran.stdout.rstrip()
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--library", required=True, help="the libvta.so of this project's TVM adapter")
    add("--vta-run", default="vta-run", help="the vta-run binary (default: on PATH)")
    add(
        "--device",
        default="board",
        help="a device spec (default: whichever board this is)",
    )
    add(
        "--config",
        type=Path,
        help="the vta_config.json to use until a client sends one",
    )
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: %(default)s)",
    )
    add("--port", type=int, default=9091, help="the port (default: %(default)s)")
    add("--tracker", metavar="HOST:PORT", help="an RPC tracker to report to")
    add("--key", default="", help="this board's key at the tracker")
    options = parser.parse_args()

    # Sessions run in folders of their own, so paths must be absolute.
    for path in filter(None, [options.library, options.config]):
        if not os.path.isfile(path):
            parser.error(f"there is no file {path}")
    options.library = os.path.abspath(options.library)
    found = shutil.which(options.vta_run)
    if found is None:
        parser.error(f"cannot find {options.vta_run}; give its path with --vta-run")
    options.vta_run = os.path.abspath(found)
    if options.tracker:
        host, _, port = options.tracker.rpartition(":")
        if not (host and port.isdigit() and options.key):
            parser.error("--tracker takes HOST:PORT, and needs --key")
        options.tracker = (host, int(port))
    return options


def main() -> None:
    options = parse_options()
    import tvm.rpc

    def on_start() -> None:
        import tvm

        def begin_session() -> None:
            Session(options)

        tvm.register_func("tvm.rpc.server.start", begin_session, override=True)

    with tempfile.TemporaryDirectory() as folder:
        # It outlasts a session, since clients such as TVM's own tests never send one.
        config = Path(folder, "vta_config.json")
        config.write_bytes(options.config.read_bytes() if options.config else b"{}")
        os.environ.update(VTA_CONFIG=str(config), VTA_DEVICE=options.device)
        server: Any = tvm.rpc.Server(
            options.host,
            options.port,
            options.port + 1,
            key=options.key,
            tracker_addr=options.tracker,
            server_init_callback=on_start,
        )
        try:
            server.proc.join()
        except KeyboardInterrupt:
            server.terminate()


if __name__ == "__main__":
    main()
