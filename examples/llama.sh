#!/usr/bin/env bash
# Serve a model in demo/ from one of conda-forge's unmodified builds of llama.cpp.
#
#   examples/llama.sh start BUILD (smolvlm | toy) [FLAGS OF llama-server]
#   examples/llama.sh stop
#
# `start` installs the build if need be, stops the last server, and returns when the new one is ready.
set -euo pipefail
port=8080

fail() { echo "$1" >&2; exit 2; }

answers() { curl --silent --fail --output /dev/null "http://127.0.0.1:$port/health"; }

is_running() { [ -f demo/llama.pid ] && ps -p "$(cat demo/llama.pid)" -o args= | grep -q llama-server; }

stop() {
  if is_running; then kill "$(cat demo/llama.pid)"; fi
  while is_running; do sleep 0.1; done
  rm -f demo/llama.pid
}

start() {
  local build=$1 folder=$PWD/demo/llama.cpp-$1 model=demo/$2 installer
  shift 2
  [ -f "$model/model.gguf" ] || fail "There is no $model/model.gguf. Run examples/make_demo.sh first."
  if [ ! -x "$folder/bin/llama-server" ]; then
    installer=$(command -v micromamba || command -v conda) || fail "Install micromamba or conda first."
    "$installer" create --yes --quiet --prefix "$folder" \
      --override-channels --channel conda-forge "llama.cpp=$build=cpu*" >&2
  fi
  stop
  if answers; then fail "Another server is using port $port."; fi
  # Through BLAS, these builds read an image several times as fast.
  MTMD_BACKEND_DEVICE=BLAS "$folder/bin/llama-server" --model "$model/model.gguf" --mmproj "$model/mmproj.gguf" \
    --ctx-size 2048 --no-warmup --port $port "$@" >demo/llama.log 2>&1 &
  echo $! >demo/llama.pid
  until answers; do
    kill -0 $! 2>/dev/null || fail "llama-server did not start: see demo/llama.log."
    sleep 0.1
  done
  echo "llama.cpp $build is at http://127.0.0.1:$port"
}

case "${1-}" in
  start) start "${2:?Name a build, such as 9222.}" "${3:?Name a model: smolvlm or toy.}" "${@:4}" ;;
  stop) stop ;;
  *) fail "Usage: $0 start BUILD MODEL [FLAGS], or $0 stop" ;;
esac
