#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing.
set -euo pipefail

dpkg --status "$@" >/dev/null 2>&1 && exit
apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --no-install-recommends "$@"
