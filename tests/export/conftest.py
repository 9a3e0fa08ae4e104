"""PostgreSQL and MariaDB servers on the loopback address, from Debian's packages and for one test session."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

STARTUP_TIMEOUT_SECONDS = 120
# Both servers refuse to run as root.
SERVER_USER = "nobody" if getpass.getuser() == "root" else None


def find_program(name, package):
    directories = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin", os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(directories)) or pytest.skip(f"{package} is not installed")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_server(initialize_command, server_command, connect, connection_error):
    """Run the commands in a new directory, and yield `connect` once it works."""
    with tempfile.TemporaryDirectory() as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        options = {"cwd": directory, "user": SERVER_USER, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([part.format(directory) for part in initialize_command], check=True, **options)
        with subprocess.Popen([part.format(directory) for part in server_command], **options) as server:
            try:
                wait_until_connected(server, connect, connection_error)
                yield connect
            finally:
                server.terminate()


def wait_until_connected(server, connect, connection_error):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        try:
            return connect().close()
        except connection_error:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@pytest.fixture(scope="session")
def connect_postgresql():
    psycopg, port = pytest.importorskip("psycopg"), find_free_port()
    initdb, postgres = (find_program(name, "postgresql") for name in ("initdb", "postgres"))
    with run_server(
        [initdb, "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C", "{}/data"],
        [postgres, "-F", "-D", "{}/data", "-h", "127.0.0.1", "-p", str(port), "-k", "{}"],
        partial(psycopg.connect, host="127.0.0.1", port=port, user="test", dbname="postgres"),
        psycopg.OperationalError,
    ) as connect:
        yield connect


@pytest.fixture(scope="session")
def connect_mariadb():
    pymysql, port = pytest.importorskip("pymysql"), find_free_port()
    install, mariadbd = (find_program(name, "mariadb-server") for name in ("mariadb-install-db", "mariadbd"))
    options = ["--no-defaults", "--datadir={}/data", "--innodb-log-file-size=4M"]
    with run_server(
        [install, *options],
        [mariadbd, *options, "--socket={}/socket", "--bind-address=127.0.0.1", f"--port={port}", "--skip-grant-tables"],
        partial(pymysql.connect, host="127.0.0.1", port=port, database="test", charset="utf8mb4"),
        pymysql.OperationalError,
    ) as connect:
        yield connect
