# shellcheck shell=bash
# Stands in for IBM's script, which writes under /tmp/etc.
mkdir -p /tmp/etc && chmod 777 /tmp/etc
# Only this makes the simulated card run the model, so the smoke test fails if the script was not sourced.
export CARD_MODE=model CARD_TIME_SCALE=0 CARD_LOG=/tmp/etc/card.log
