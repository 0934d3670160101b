#!/usr/bin/env bash
# Reads "watch PID SIGNAL", "forget PID", "container ID" and "file PATH" until its input closes,
# which happens however the program at the other end dies. Then it removes them all, and the
# folder $1.
trap '' INT TERM HUP
declare -A watched
containers=() files=()
while read -r verb id signal; do
  case $verb in
  watch) watched[$id]=$signal ;;
  forget) unset "watched[$id]" ;;
  container) containers+=("$id") ;;
  file) files+=("$id") ;;
  esac
done

running() { read -r line <"/proc/$1/stat" && [[ $line != *") Z "* ]]; }

# PostgreSQL's backends leave their parent's process group, and may be frozen.
children=()
for stat in /proc/[0-9]*/stat; do
  read -r line <"$stat" || continue
  read -r _ parent _ <<<"${line##*) }"
  [[ -v watched[$parent] ]] && children+=("${line%% *}")
done
kill -s CONT "${!watched[@]}" "${children[@]}"
for pid in "${!watched[@]}"; do kill -s "${watched[$pid]}" -- "-$pid"; done

for pid in "${!watched[@]}" "${children[@]}"; do
  for _ in {1..100}; do
    running "$pid" || continue 2
    sleep 0.05
  done
  kill -s KILL "$pid"
done
((${#containers[@]} == 0)) || docker rm --force --volumes "${containers[@]}"
rm -f -- "${files[@]}"
rm -rf -- "$1"
