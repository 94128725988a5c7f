#!/bin/sh
# first_jobs.sh WEIR [STATIC-BUSYBOX]: what a new user does first, with nothing but a shell, coreutils and grep.
set -eu
weir=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export WEIR_DIR="$work/no-daemon"

fail() {
  echo "first jobs: $1" >&2
  exit 1
}

has() { grep -qE "$2" "$1" || fail "$1 lacks $2: $(cat "$1")"; }

# A copy of 16 MiB is 32 MiB of traffic: two seconds at this limit, less the burst.
limit_a_copy() {
  start=$(date +%s%3N)
  timeout 60 "$weir" run --strict --limit 16MiB/s --path data --stats stats.json -- "$@" if=data/original of=data/copy bs=64k 2>/dev/null
  milliseconds=$(($(date +%s%3N) - start))
  [ "$(cksum <data/original)" = "$(cksum <data/copy)" ] || fail "the copy by $* differs"
  has stats.json '"read_bytes": 16777216\b'
  has stats.json '"write_bytes": 16777216\b'
  [ "$milliseconds" -ge 1700 ] || fail "$* was not limited: it took $milliseconds ms"
}

mkdir data
head -c 16M /dev/urandom >data/original
limit_a_copy dd
[ -z "${2:-}" ] || limit_a_copy "$2" dd

# sha256sum reads through stdio.
timeout 60 "$weir" profile --output profile.json --path data -- sha256sum data/original >sum 2>report
has profile.json '"read_bytes": ?16777216\b'
has report original

echo small >data/small
for run in 1 2; do
  timeout 60 "$weir" run --cache cache --cache-ttl forever --path data --stats stats.json -- cat data/small >"read-$run"
  has "read-$run" small
done
has stats.json '"cache_hits": [1-9]'

echo "{mount: 'fs::$work/data', modules: [{type: deny, changes: true, error: EROFS}, {type: passthrough}]}" >guard.yaml
! timeout 60 "$weir" run --stack guard.yaml -- sh -c 'rm data/small' 2>refusal || fail "a read-only tree was changed"
has refusal Read-only

# The storage modules are coroutines, where compilers differ most, and use most of the libraries.
cat >files.yaml <<END
mount: fs::$work/lab
modules: [{type: labfs}, {type: compress}, {type: checksum}, {type: labkvs}, {type: disk, device: $work/image, size: 64MiB}]
END
timeout 60 "$weir" run --stack files.yaml -- sh -c 'echo kept >lab/a'
timeout 60 "$weir" run --stack files.yaml -- cat lab/a >stored
has stored kept
echo "first jobs: passed with $(getconf GNU_LIBC_VERSION 2>/dev/null || echo glibc) on Linux $(uname -r)"
