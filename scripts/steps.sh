# Shared by the install scripts. Source it from the repository's root.

TOOLS=$PWD/.tools
mkdir -p "$TOOLS/installed"

fail() {
  echo "error: $*" >&2
  exit 1
}

# step NAME INPUTS COMMAND...: runs the command unless it last succeeded with the same inputs.
step() {
  local stamp=$TOOLS/installed/$1 inputs=$2
  [[ -f $stamp && $(<"$stamp") == "$inputs" ]] && return
  echo "Installing $1"
  rm -f "$stamp"
  "${@:3}"
  printf %s "$inputs" >"$stamp"
}

# Shows a command's output only if it fails.
quietly() {
  local log
  log=$(mktemp)
  "$@" >"$log" 2>&1 || {
    tail -n 20 "$log" >&2
    fail "$1 failed; its whole output is in $log"
  }
  rm "$log"
}
