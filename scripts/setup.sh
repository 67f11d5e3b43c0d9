#!/usr/bin/env bash
# Installs missing system packages, and any named as arguments, then makes .venv.
# `apptainer` and `llama.cpp` go into .venv instead, and only if micromamba is there.
# Safe to run again, or after a kill.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "Error: $*" >&2
  exit 2
}

install_package() {
  local command answer
  if command -v apt-get >/dev/null; then
    command="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $1"
  elif command -v dnf >/dev/null; then
    command="dnf install -y $1"
  elif command -v zypper >/dev/null; then
    command="zypper --non-interactive install $1"
  elif command -v pacman >/dev/null; then
    command="pacman -S --noconfirm $1"
  else
    echo "Install $1 with your package manager." >&2
    return 1
  fi
  if [ "$(id -u)" = 0 ]; then
    sh -c "$command"
  elif [ -t 0 ] && command -v sudo >/dev/null &&
    read -rp "$1 is missing. Run: sudo sh -c '$command'? [y/N] " answer && [[ $answer == [yY]* ]]; then
    sudo sh -c "$command"
  else
    echo "$1 is missing. To install it, run as root: $command" >&2
    return 1
  fi
}

find_python() {
  for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  return 1
}

install_redraft() {
  if ! .venv/bin/pip --version >/dev/null 2>&1; then
    find_python >/dev/null || install_package python3.11 || install_package python3 || true
    python=$(find_python) || fail "Redraft needs Python 3.11 or newer. Name one with PYTHON=PATH."
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
      version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
      install_package "python$version-venv" || fail "$python cannot make virtual environments."
    fi
    "$python" -m venv --clear .venv
  fi
  echo "Installing Redraft into .venv. This takes a few minutes, once." >&2
  .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[train,research,mcp,cluster,dev]'
}

# Takes conda-forge's package and its program. Not fatal: without it, its tests are skipped.
install_for_tests() {
  local prefix=$PWD/.venv/${1%%=*}
  if command -v "$2" >/dev/null || [ "$(cat "$prefix/installed" 2>/dev/null)" = "$prefix" ]; then
    return
  fi
  rm -rf "$prefix" # Half made, or made for another path.
  if command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1"; then
    echo "$prefix" >"$prefix/installed"
  else
    echo "The tests of $2 will be skipped: they need it on PATH, or micromamba to install it." >&2
  fi
}

# Not fatal: whatever needs the sandbox refuses later, and names the other ways to get one.
if [ "$(uname)" = Linux ]; then
  command -v bwrap >/dev/null || install_package bubblewrap || true
  [ -x /usr/bin/g++ ] || install_package "$(command -v apt-get >/dev/null && echo g++ || echo gcc-c++)" || true
  command -v git >/dev/null || install_package git || true
  command -v prlimit >/dev/null || install_package util-linux || true
  for program; do
    [[ $program == apptainer || $program == llama.cpp ]] || command -v "$program" >/dev/null || install_package "$program" || true
  done
fi

wanted=$(pwd; cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
  install_redraft
  echo "$wanted" >.venv/installed
fi
if [ "$(uname)" = Linux ] && [[ " $* " == *" apptainer "* ]]; then
  install_for_tests apptainer apptainer
fi
if [[ " $* " == *" llama.cpp "* ]]; then
  install_for_tests 'llama.cpp=*=cpu*' llama-server
fi
