# shellcheck shell=bash
# Stands in for IBM's script, with what its users report of it: it runs once, reads unset variables, puts folders of
# its own first on the path, and writes under /tmp/etc.
[ -z "$_IBM_AIU_SETUP" ] || return 0
export _IBM_AIU_SETUP=1 PATH=/usr/bin:$PATH
mkdir -p /tmp/etc && chmod 777 /tmp/etc
# Only this makes the simulated card run the model, so the smoke test fails if the script was not sourced.
export CARD_MODE=model CARD_TIME_SCALE=${CARD_TIME_SCALE:-0} CARD_LOG=/tmp/etc/card.log
